"""A database as JSON lines, which load into SQLite or MySQL whichever they came from.

The first line names the last migration. An object then opens each table, and each row is an array.
Loading goes by that migration and not by the models, so later migrations see the rows that they expect.
"""

import base64
import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import IO, Any

import peewee
from playhouse.migrations import Runner
from pymysql.cursors import SSCursor

from fedsched.core.errors import Conflict
from fedsched.db import schema
from fedsched.db.connections import Target
from fedsched.db.models import MODELS, SignIn

_BATCH_BYTES = 2**20


@contextmanager
def _connected(target: Target) -> Iterator[peewee.Database]:
    with schema.connected(target, "Check that it exists, is up and has room.") as connection:
        if target.is_mysql:
            # This session holds no lock that a server needs, and may be silent while a slow disk works.
            connection.execute_sql("SET SESSION wait_timeout = 3600, net_write_timeout = 3600")
        yield connection


@contextmanager
def snapshot(target: Target, file: IO[bytes]) -> Iterator[None]:
    """Writes one moment's rows, and blocks no writer. Queries in the block see that same moment."""
    with _connected(target) as connection:
        connection.execute_sql("BEGIN")
        runner = Runner(connection, str(schema.MIGRATIONS))
        migrations = runner.status()
        last = [migration for migration in migrations if migration.applied][-1]
        if last.path is None:
            raise Conflict(
                f"The database {target} has a newer schema ({last.name}) than this release knows.",
                "Make the backup with the release that serves it.",
            )
        if last == migrations[-1]:
            tables = [model._meta.table_name for model in MODELS]
        else:  # Before an upgrade, the models do not describe it yet.
            tables = [table for table in connection.get_tables() if table != runner.table_name]
        file.write(_line({"migration": last.name}))
        # A restore must not sign in again those who have signed out since.
        for table in (table for table in tables if table != SignIn._meta.table_name):
            cursor = connection.connection().cursor(SSCursor) if target.is_mysql else connection.cursor()
            cursor.execute(f"SELECT * FROM {_quoted(connection, table)}")
            file.write(_line({"table": table, "columns": [column[0] for column in cursor.description]}))
            file.writelines(_line(row) for row in cursor)
            cursor.close()
        yield


def has_schema(target: Target) -> bool:
    if not target.is_mysql and not target.file.exists():
        return False
    with _connected(target) as connection:
        return any(not table.startswith("sqlite_") for table in connection.get_tables())


def load(target: Target, lines: Iterable[bytes]) -> None:
    """Into an empty database, which is left at the dump's schema. A malformed dump raises ValueError."""
    lines = iter(lines)
    migration = json.loads(next(lines, b""))["migration"]
    with _connected(target) as connection:
        runner = Runner(connection, str(schema.MIGRATIONS))
        if migration not in [known.name for known in runner.migrations()]:
            raise Conflict(
                f"The backup has a newer schema ({migration}) than this release knows.", "Upgrade fedsched."
            )
        runner.up(migration)
        tables = connection.get_tables()
        connection.execute_sql("BEGIN")
        for table, columns, rows in _batches(lines):
            if table in tables:
                names = ", ".join(_quoted(connection, column) for column in columns)
                slots = ", ".join([connection.param] * len(columns))
                with peewee.__exception_wrapper__:  # type: ignore[attr-defined]
                    statement = f"INSERT INTO {_quoted(connection, table)} ({names}) VALUES ({slots})"
                    connection.cursor().executemany(statement, rows)
        connection.execute_sql("COMMIT")


def erase(target: Target) -> None:
    """Undoes a load."""
    if not target.is_mysql:
        for suffix in ("", "-wal", "-shm"):
            target.file.with_name(target.file.name + suffix).unlink(missing_ok=True)
        return
    with _connected(target) as connection:
        for table in connection.get_tables():
            connection.execute_sql(f"DROP TABLE {_quoted(connection, table)}")


def _batches(lines: Iterable[bytes]) -> Iterator[tuple[str, list[str], list[list[Any]]]]:
    table, size_bytes = "", 0
    columns: list[str] = []
    rows: list[list[Any]] = []
    for line in lines:
        value = json.loads(line)
        if rows and (isinstance(value, dict) or size_bytes > _BATCH_BYTES):
            yield table, columns, rows
            rows, size_bytes = [], 0
        if isinstance(value, dict):
            table, columns = value["table"], value["columns"]
        else:
            rows.append(
                [base64.b64decode(each["base64"]) if isinstance(each, dict) else each for each in value]
            )
            size_bytes += len(line)
    if rows:
        yield table, columns, rows


def _line(value: object) -> bytes:
    return json.dumps(value, separators=(",", ":"), default=_plain).encode() + b"\n"


def _plain(value: object) -> object:
    return {"base64": base64.b64encode(value).decode()} if isinstance(value, bytes) else str(value)


def _quoted(connection: peewee.Database, name: str) -> str:
    if not (name.isascii() and name.isidentifier()):
        raise ValueError(f"{name!r} is not the name of a table or column")
    return f"{connection.quote[0]}{name}{connection.quote[1]}"
