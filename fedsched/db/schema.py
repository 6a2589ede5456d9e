"""Connects to a database, and migrates it to this release's schema."""

import hashlib
import logging
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import peewee
from playhouse.migrations import Runner
from pymysql.constants.ER import ACCESS_DENIED_ERROR

from fedsched.core.errors import Conflict, Unavailable
from fedsched.db import binding
from fedsched.db.connections import Target
from fedsched.db.database import OUTAGES
from fedsched.db.models import MODELS, Party

log = logging.getLogger(__name__)

MIGRATIONS = Path(__file__).parent / "migrations"
_RETRY_AFTER_S = 0.25


class Empty(Exception):
    """The database is missing or has no schema, and was not to be made."""


@contextmanager
def connected(target: Target, hint: str, patience_s: float = 0) -> Iterator[peewee.Database]:
    """Opens a connection and binds the models to it. A database error becomes `Unavailable`, with `hint`."""
    connection = target.connection()
    bound = binding.connection.set(connection)
    try:
        _connect(connection, target, patience_s)
        yield connection
    except (peewee.PeeweeException, *OUTAGES) as error:
        cause = error.args[-1] if error.args else error
        raise Unavailable(f"The database {target} cannot be used: {cause}.", hint) from None
    finally:
        binding.connection.reset(bound)
        connection.close()


def prepare(target: Target, party_id: str, patience_s: float = 0, create: bool = True) -> None:
    """Waits for the database, migrates it, and checks that it is this party's."""
    if not (create or target.is_mysql or target.file.exists()):
        raise Empty
    with connected(target, "Check the setting `database`.", patience_s) as connection:
        if target.is_mysql:
            _lock_migrations(connection, target, max(patience_s, 1))
        if not create and not connection.table_exists(Party._meta.table_name):
            raise Empty
        runner = Runner(connection, str(MIGRATIONS))
        if unknown := [migration.name for migration in runner.status() if migration.path is None]:
            raise Conflict(
                f"The database {target} has a newer schema ({unknown[-1]}) than this release knows.",
                "Upgrade fedsched, or restore a backup made by this release.",
            )
        runner.up()
        owner = Party.get_or_none() or Party.create(party_id=party_id)
        if owner.party_id != party_id:
            raise Conflict(
                f"The database {target} belongs to party {owner.party_id}, not to {party_id}.",
                "Give each party a database of its own. A party's id cannot be changed.",
            )


def damage(target: Target) -> str | None:
    """The first flaw that the database finds in its own storage."""
    if not target.is_mysql:
        return _sqlite_damage(target) if target.file.exists() else None
    with connected(target, "Check that it is up.") as connection:
        names = ", ".join(f"`{model._meta.table_name}`" for model in MODELS if model.table_exists())
        rows = connection.execute_sql(f"CHECK TABLE {names}").fetchall() if names else []
        return next((f"{table}: {text}" for table, _, kind, text in rows if kind.lower() == "error"), None)


def _sqlite_damage(target: Target) -> str | None:
    try:
        with closing(sqlite3.connect(target.file, timeout=30)) as connection:
            (verdict,) = connection.execute("PRAGMA integrity_check(1)").fetchone()
    except sqlite3.OperationalError as error:
        raise Unavailable(
            f"The database {target} cannot be used: {error}.", "Run this as the party's user."
        ) from None
    except sqlite3.DatabaseError as error:
        return str(error)
    return None if verdict == "ok" else " ".join(verdict.split())


def _lock_migrations(connection: peewee.Database, target: Target, patience_s: float) -> None:
    """The lock is held until the connection closes, so that nodes starting together migrate one at a time."""
    deadline = time.monotonic() + patience_s
    name = f"fedsched.{hashlib.sha256(target.name.encode()).hexdigest()[:32]}"
    while not connection.execute_sql("SELECT GET_LOCK(%s, 1)", (name,)).fetchone()[0]:
        if time.monotonic() >= deadline:
            raise Unavailable(
                f"Another node is still migrating the database {target}.",
                "Start this one once that is done, or raise the setting `database_timeout`.",
            )


def _connect(connection: peewee.Database, target: Target, patience_s: float) -> None:
    deadline, said = time.monotonic() + patience_s, False
    while True:
        try:
            connection.connect()
        except OUTAGES as error:
            if time.monotonic() >= deadline or ACCESS_DENIED_ERROR in error.args:
                raise
            if not said:
                log.warning("Waiting up to %gs for the database %s: %s", patience_s, target, error.args[-1])
            said = True
            time.sleep(_RETRY_AFTER_S)
        else:
            return
