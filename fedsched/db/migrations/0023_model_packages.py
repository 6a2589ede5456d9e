"""Records the versions of the packages that trained a model."""

from typing import Any

import peewee as pw


def up(migrator: Any, db: pw.Database) -> None:
    migrator.migrate(migrator.add_column("saved_model", "packages", pw.TextField(null=True)))
