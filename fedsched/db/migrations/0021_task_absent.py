"""Records the parties that a task's version runs without."""

from typing import Any

import peewee as pw


def up(migrator: Any, db: pw.Database) -> None:
    migrator.migrate(migrator.add_column("task", "absent", pw.TextField(null=True)))
