"""Records the terms on which a run was accepted."""

from typing import Any

import peewee as pw


def up(migrator: Any, db: pw.Database) -> None:
    migrator.migrate(migrator.add_column("job", "agreement", pw.TextField(null=True)))
