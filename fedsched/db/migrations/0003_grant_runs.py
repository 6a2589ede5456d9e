"""Lets a grant count its runs."""

from typing import Any

import peewee as pw


def up(migrator: Any, db: pw.Database) -> None:
    migrator.migrate(migrator.add_column("peer_grant", "runs_left", pw.IntegerField(null=True)))
