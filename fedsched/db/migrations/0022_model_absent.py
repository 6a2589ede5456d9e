"""Records the parties that were absent from a model's training."""

from typing import Any

import peewee as pw


def up(migrator: Any, db: pw.Database) -> None:
    migrator.migrate(migrator.add_column("saved_model", "absent", pw.TextField(null=True)))
