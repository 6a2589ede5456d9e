"""Adds schedules."""

from typing import Any

import peewee as pw


def up(migrator: Any, db: pw.Database) -> None:
    mysql = isinstance(db, pw.MySQLDatabase)

    class Schedule(pw.Model):
        id = pw.CharField(32, primary_key=True)
        name = pw.CharField(64, unique=True)
        user = pw.CharField(64)
        cron = pw.TextField(null=True)
        timezone = pw.CharField(64)
        on_upload = pw.CharField(255, null=True)
        work = pw.TextField()
        first_version = pw.CharField(255)
        created_ms = pw.BigIntegerField()
        pause_reason = pw.TextField(null=True)
        next_ms = pw.BigIntegerField(null=True, index=True)
        fired_ms = pw.BigIntegerField(null=True)
        last_firing = pw.BigIntegerField(null=True)
        last_job = pw.CharField(64, null=True)

        class Meta:
            database = db
            legacy_table_names = False
            table_settings = ("ENGINE=InnoDB", "CHARACTER SET utf8mb4 COLLATE utf8mb4_bin") if mysql else ()

    db.create_tables([Schedule], safe=True)
