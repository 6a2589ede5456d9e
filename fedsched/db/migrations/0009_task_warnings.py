"""Records what a task warned of."""

from typing import Any

import peewee as pw


def up(migrator: Any, db: pw.Database) -> None:
    migrator.migrate(migrator.add_column("task", "warnings", pw.TextField(null=True)))
