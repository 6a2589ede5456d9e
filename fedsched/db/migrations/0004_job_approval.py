"""Records an approval with its run and its options."""

from typing import Any

import peewee as pw


def up(migrator: Any, db: pw.Database) -> None:
    migrator.migrate(migrator.add_column("job", "approval", pw.TextField(null=True)))
