"""Indexes a job's tasks by their last change."""

from typing import Any

import peewee as pw


def up(migrator: Any, db: pw.Database) -> None:
    migrator.migrate(migrator.add_index("task", ("job_id", "revision"), False))
