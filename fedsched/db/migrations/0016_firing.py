"""Adds the firings of schedules."""

from typing import Any

import peewee as pw


def up(migrator: Any, db: pw.Database) -> None:
    mysql = isinstance(db, pw.MySQLDatabase)

    class Firing(pw.Model):
        id = pw.BigAutoField()
        schedule = pw.CharField(32, index=True)
        due_ms = pw.BigIntegerField()
        table = pw.CharField(255, null=True)
        upload = pw.CharField(32, null=True, index=True)
        outcome = pw.CharField(16, index=True)
        job_id = pw.CharField(64, null=True, index=True)
        reason = pw.TextField(null=True)

        class Meta:
            database = db
            legacy_table_names = False
            table_settings = ("ENGINE=InnoDB", "CHARACTER SET utf8mb4 COLLATE utf8mb4_bin") if mysql else ()

    db.create_tables([Firing], safe=True)
