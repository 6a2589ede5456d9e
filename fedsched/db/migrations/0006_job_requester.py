"""Records who asked for a rerun."""

from typing import Any

import peewee as pw


def up(migrator: Any, db: pw.Database) -> None:
    migrator.migrate(migrator.add_column("job", "requester", pw.TextField(null=True)))
