"""Drops approvals that held for every run of a spec. The audit record still has them."""

from typing import Any

import peewee as pw


def up(migrator: Any, db: pw.Database) -> None:
    migrator.migrate(migrator.drop_column("job", "approved"))
