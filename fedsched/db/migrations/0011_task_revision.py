"""Records the job's revision at which a task last changed."""

from typing import Any

import peewee as pw


def up(migrator: Any, db: pw.Database) -> None:
    migrator.migrate(migrator.add_column("task", "revision", pw.BigIntegerField(null=True)))
