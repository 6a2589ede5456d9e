"""Gives grants their columns, pipeline and terms. Those stored before have none, and so the safe defaults."""

from typing import Any

import peewee as pw


def up(migrator: Any, db: pw.Database) -> None:
    migrator.migrate(migrator.add_column("peer_grant", "limits", pw.TextField(null=True)))
