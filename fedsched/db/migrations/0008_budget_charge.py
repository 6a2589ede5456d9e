"""Adds the account of noisy sums."""

from typing import Any

import peewee as pw


def up(migrator: Any, db: pw.Database) -> None:
    mysql = isinstance(db, pw.MySQLDatabase)

    class BudgetCharge(pw.Model):
        partner = pw.CharField(64)
        table_version = pw.CharField(32)
        table_name = pw.CharField(255)
        receipt = pw.CharField(64)
        share = pw.DoubleField()

        class Meta:
            database = db
            legacy_table_names = False
            primary_key = pw.CompositeKey("partner", "table_version", "table_name", "receipt")
            table_settings = ("ENGINE=InnoDB", "CHARACTER SET utf8mb4 COLLATE utf8mb4_bin") if mysql else ()

    db.create_tables([BudgetCharge], safe=True)
