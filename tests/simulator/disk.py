"""A party's database in memory, which outlives crashes can cause one at any commit, can fill up, and can lose power."""

import sqlite3
import tempfile
from functools import cache
from pathlib import Path
from typing import ClassVar

import peewee

from fedsched.db import schema
from fedsched.db.connections import Target
from fedsched.db.database import Database


class Crash(BaseException):
    pass


@cache
def _empty_schema():
    """A new database, and the names of those of its tables that have no rows."""
    with tempfile.TemporaryDirectory() as folder:
        target = Target("sqlite:///empty.db", Path(folder))
        schema.prepare(target, "simulated")
        connection = sqlite3.connect(target.file)
        connection.execute("PRAGMA journal_mode = delete")
        names = [
            name for (name,) in connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'")
        ]
        empty = [name for name in names if not connection.execute(f'SELECT 1 FROM "{name}"').fetchall()]
        return connection.serialize(), empty


class _Connection(peewee.SqliteDatabase):
    def __init__(self, disk):
        super().__init__(":memory:", thread_safe=False, autoconnect=False)
        self._disk = disk

    def _connect(self):
        return self._disk.sql

    def _close(self, connection):
        if connection.in_transaction:
            connection.execute("ROLLBACK")

    def execute_sql(self, sql, params=None):
        try:
            if self._disk.full and sql.startswith(("INSERT", "UPDATE", "DELETE")):
                error = sqlite3.OperationalError("database or disk is full")
                error.sqlite_errorcode = sqlite3.SQLITE_FULL
                raise error
            return self._disk.sql.execute(sql, params or ())
        except sqlite3.Error:
            with peewee.__exception_wrapper__:
                raise


class Disk:
    is_mysql = False
    file = Path("/nonexistent/fedsched.db")  # No real disk is measured for it.
    _spare: ClassVar = []  # Emptied connections. They still have their statements compiled.

    def __init__(self):
        if self._spare:
            self.sql = self._spare.pop()
        else:
            self.sql = sqlite3.connect(":memory:", isolation_level=None, cached_statements=1000)
            self.sql.deserialize(_empty_schema()[0])
        self.full = 0  # How many faults keep it full.
        self.may_lose_power = False
        self.synced = None  # The database as of the last synced commit, if others have followed.

    def __str__(self):
        return "in memory"

    def connection(self, writer=False):
        return _Connection(self)

    def rows(self, query, *values):
        return self.sql.execute(query, values).fetchall()

    def lose_power(self):
        """Returns whether that undid any commit."""
        synced, self.synced = self.synced, None
        if synced is not None:
            self.sql.deserialize(synced)
        return synced is not None

    def recycle(self):
        if not self.sql.in_transaction:
            for table in _empty_schema()[1]:
                self.sql.execute(f'DELETE FROM "{table}"')
            self._spare.append(self.sql)
        self.sql = None


class FaultyDatabase(Database):
    """`fault(changed)` gives what to raise at a commit, if anything, and whether the commit takes effect first."""

    def __init__(self, disk, fence, fault):
        super().__init__(disk, fence)
        self._fault = fault

    def _begin(self, connection, writable):
        disk = self.target
        if writable and not self._synced and disk.may_lose_power and disk.synced is None:
            disk.synced = disk.sql.serialize()
        super()._begin(connection, writable)
        self._changes = disk.sql.total_changes

    def _commit(self, connection, writable):
        changed = self.target.sql.total_changes > self._changes
        error, commits = self._fault(changed) if writable else (None, True)
        if commits:
            super()._commit(connection, writable)
            if changed and self._synced:  # A commit that writes nothing syncs nothing.
                self.target.synced = None
        if error is not None:
            raise error
