"""Records the parties that a run goes on without."""

from typing import Any

import peewee as pw


def up(migrator: Any, db: pw.Database) -> None:
    migrator.migrate(migrator.add_column("job", "absent", pw.TextField(null=True)))
