"""Adds the sweeps that a party has agreed to."""

from typing import Any

import peewee as pw


def up(migrator: Any, db: pw.Database) -> None:
    mysql = isinstance(db, pw.MySQLDatabase)

    class Sweep(pw.Model):
        id = pw.CharField(64, primary_key=True)
        initiator = pw.CharField(64)
        digests = pw.TextField()
        tables = pw.TextField()
        approval = pw.TextField(null=True)
        goal = pw.TextField(null=True)
        stopped = pw.TextField(null=True)
        created_ms = pw.BigIntegerField()

        class Meta:
            database = db
            legacy_table_names = False
            table_settings = ("ENGINE=InnoDB", "CHARACTER SET utf8mb4 COLLATE utf8mb4_bin") if mysql else ()

    db.create_tables([Sweep], safe=True)
