"""Lets a peer be reached through another."""

from typing import Any

import peewee as pw


def up(migrator: Any, db: pw.Database) -> None:
    migrator.migrate(migrator.add_column("peer", "via", pw.CharField(64, null=True)))
