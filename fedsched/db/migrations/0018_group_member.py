"""Adds groups of parties."""

from typing import Any

import peewee as pw


def up(migrator: Any, db: pw.Database) -> None:
    mysql = isinstance(db, pw.MySQLDatabase)

    class GroupMember(pw.Model):
        group_name = pw.CharField(64)
        party_id = pw.CharField(64)

        class Meta:
            database = db
            legacy_table_names = False
            primary_key = pw.CompositeKey("group_name", "party_id")
            table_settings = ("ENGINE=InnoDB", "CHARACTER SET utf8mb4 COLLATE utf8mb4_bin") if mysql else ()

    db.create_tables([GroupMember], safe=True)
