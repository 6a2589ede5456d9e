"""Lists a model's files, with their sizes and digests."""

from typing import Any

import peewee as pw


def up(migrator: Any, db: pw.Database) -> None:
    migrator.migrate(migrator.add_column("saved_model", "files", pw.TextField(null=True)))
