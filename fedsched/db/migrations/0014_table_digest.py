"""Records the digest of a table's file."""

from typing import Any

import peewee as pw


def up(migrator: Any, db: pw.Database) -> None:
    migrator.migrate(migrator.add_column("stored_table", "sha256", pw.CharField(64, null=True)))
