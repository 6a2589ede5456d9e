"""Adds the names that users give to models."""

from typing import Any

import peewee as pw


def up(migrator: Any, db: pw.Database) -> None:
    mysql = isinstance(db, pw.MySQLDatabase)

    class ModelTag(pw.Model):
        name = pw.CharField(64, primary_key=True)
        version = pw.CharField(80, index=True)
        tagged_by = pw.CharField(200)

        class Meta:
            database = db
            legacy_table_names = False
            table_settings = ("ENGINE=InnoDB", "CHARACTER SET utf8mb4 COLLATE utf8mb4_bin") if mysql else ()

    db.create_tables([ModelTag], safe=True)
