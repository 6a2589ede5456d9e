"""A party's database in memory, which outlives crashes and can cause one at any commit."""

import sqlite3
import tempfile
from functools import cache
from pathlib import Path

import peewee

from fedsched.db import schema
from fedsched.db.connections import Target
from fedsched.db.database import Database


class Crash(BaseException):
    pass


@cache
def _empty_schema():
    with tempfile.TemporaryDirectory() as folder:
        target = Target("sqlite:///empty.db", Path(folder))
        schema.prepare(target, "simulated")
        connection = sqlite3.connect(target.file)
        connection.execute("PRAGMA journal_mode = delete")
        return connection.serialize()


class _Connection(peewee.SqliteDatabase):
    def __init__(self, sql):
        super().__init__(":memory:", thread_safe=False, autoconnect=False)
        self._sql = sql

    def _connect(self):
        return self._sql

    def _close(self, connection):
        if connection.in_transaction:
            connection.execute("ROLLBACK")


class Disk:
    is_mysql = False

    def __init__(self):
        self.sql = sqlite3.connect(":memory:", isolation_level=None)
        self.sql.deserialize(_empty_schema())

    def __str__(self):
        return "in memory"

    def connection(self, writer=False):
        return _Connection(self.sql)

    def rows(self, query, *values):
        return self.sql.execute(query, values).fetchall()


class FaultyDatabase(Database):
    """`fault(changed)` gives what to raise at a commit, if anything, and whether the commit takes effect first."""

    def __init__(self, disk, fence, fault):
        super().__init__(disk, fence)
        self._fault = fault

    def _begin(self, connection, writable):
        super()._begin(connection, writable)
        self._changes = self.target.sql.total_changes

    def _commit(self, connection, writable):
        error, commits = (
            self._fault(self.target.sql.total_changes > self._changes) if writable else (None, True)
        )
        if commits:
            super()._commit(connection, writable)
        if error is not None:
            raise error
