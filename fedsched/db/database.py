"""Transactions. Writers take turns, on SQLite and MySQL alike, so every history is a serial one."""

import logging
import sqlite3
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import peewee
import pymysql
from pymysql.constants import ER

from fedsched.core.errors import Unavailable
from fedsched.db import binding
from fedsched.db.connections import Target
from fedsched.db.pool import ReaderPool

log = logging.getLogger(__name__)

OUTAGES = (
    *(peewee.OperationalError, peewee.InterfaceError),
    *(sqlite3.OperationalError, pymysql.OperationalError, pymysql.InterfaceError),
)
# The drivers raise those classes for some statements that can never work, too.
_SQLITE_BAD_STATEMENT = frozenset({sqlite3.SQLITE_ERROR, sqlite3.SQLITE_RANGE})
_MYSQL_BAD_STATEMENT = frozenset(
    {
        ER.BAD_FIELD_ERROR,
        ER.CANT_AGGREGATE_2COLLATIONS,
        ER.NET_PACKET_TOO_LARGE,
        ER.NO_DEFAULT_FOR_FIELD,
        ER.PS_MANY_PARAM,
        ER.STACK_OVERRUN_NEED_MORE,
        ER.TOO_BIG_ROWSIZE,
        ER.TRUNCATED_WRONG_VALUE,
    }
)


def is_outage(error: BaseException) -> bool:
    """Whether the same work may succeed later. Any other error would come again, so it is not waited out."""
    if not isinstance(error, OUTAGES):
        return isinstance(error, Unavailable)
    cause = getattr(error, "orig", error)
    if isinstance(cause, pymysql.Error):
        return not cause.args or cause.args[0] not in _MYSQL_BAD_STATEMENT
    return getattr(cause, "sqlite_errorcode", None) not in _SQLITE_BAD_STATEMENT


@dataclass
class Fence:
    """Stops a node from writing once another has deleted its row, and so taken over its jobs."""

    party_id: str = ""
    shared: bool = False  # The database may have other nodes.
    node: str = ""  # This process's id among the party's nodes, once it has joined them.

    def check(self, connection: peewee.Database) -> None:
        query = f"SELECT 1 FROM node WHERE id = {connection.param}"
        if self.shared and self.node and not connection.execute_sql(query, (self.node,)).fetchall():
            raise Unavailable(
                f"This node of party {self.party_id} has lost its lease.", "Try again in a moment."
            )


class Transaction:
    """What one transaction has loaded, and what runs around its commit."""

    def __init__(self, writable: bool) -> None:
        self.writable = writable
        self.savepoints = 0  # How many are open.
        self.cache: dict[object, Any] = {}
        self.before_commit: list[Callable[[], None]] = []
        # These run in the order of the commits, and must not block.
        self.after_commit: list[Callable[[], object]] = []
        # These follow, once other writers can go on, and may take their time.
        self.after_unlock: list[Callable[[], object]] = []


class Database:
    """Opens transactions on one party's database."""

    def __init__(self, target: Target, fence: Fence | None = None) -> None:
        self.target = target
        self.fence = fence or Fence()
        self._writer = target.connection(writer=True)
        self._write_lock = threading.Lock()
        self._synced = True  # As every new connection is.
        self._readers = ReaderPool(target)
        self._current: ContextVar[Transaction | None] = ContextVar("transaction", default=None)

    @property
    def transaction(self) -> Transaction:
        current = self._current.get()
        assert current is not None, "this belongs inside Database.read() or Database.write()"
        return current

    @property
    def in_transaction(self) -> bool:
        return self._current.get() is not None

    @contextmanager
    def write(self, guarded: bool = True, synced: bool = True) -> Iterator[Transaction]:
        """Joins the transaction that the caller is in, if there is one.

        Without `synced`, SQLite's commit reaches the disk with the next one that is, so a power cut can undo it.
        That is only for a change on which nothing outside the database depends.
        """
        if (current := self._current.get()) is not None:
            assert current.writable, "a read transaction cannot become a write transaction"
            yield current
            return
        with self._write_lock:
            with self._open(self._writer, writable=True, synced=synced) as transaction:
                if guarded:
                    self.fence.check(self._writer)
                yield transaction
                for finish in transaction.before_commit:
                    finish()
            _run_all(transaction.after_commit)
        _run_all(transaction.after_unlock)

    @contextmanager
    def savepoint(self) -> Iterator[None]:
        """Inside `write`. If the block raises, its statements and what it left for the commit are undone."""
        transaction = self.transaction
        hooks: list[list[Any]] = [
            transaction.before_commit,
            transaction.after_commit,
            transaction.after_unlock,
        ]
        counts = [len(each) for each in hooks]
        # MySQL forgets a savepoint when another takes its name, so nested ones need their own.
        transaction.savepoints += 1
        name = f"s{transaction.savepoints}"
        self._writer.execute_sql(f"SAVEPOINT {name}")
        try:
            yield
        except Exception as error:
            if not isinstance(error, OUTAGES) or not is_outage(error):
                self._writer.execute_sql(f"ROLLBACK TO SAVEPOINT {name}")
            for each, count in zip(hooks, counts, strict=True):
                del each[count:]
            raise
        else:
            self._writer.execute_sql(f"RELEASE SAVEPOINT {name}")
        finally:
            transaction.savepoints -= 1

    @contextmanager
    def read(self) -> Iterator[Transaction]:
        """One snapshot. It waits for no writer."""
        if (current := self._current.get()) is not None:
            yield current
            return
        with self._readers.lend() as reader, self._open(reader, writable=False) as transaction:
            yield transaction

    @contextmanager
    def _open(
        self, connection: peewee.Database, writable: bool, synced: bool = True
    ) -> Iterator[Transaction]:
        transaction = Transaction(writable)
        bound, current = binding.connection.set(connection), self._current.set(transaction)
        try:
            if writable and not self.target.is_mysql and not (synced and self._synced):
                self._set_synced(synced)
            self._begin(connection, writable)
            yield transaction
            self._commit(connection, writable)
        except OUTAGES as error:
            _drop(connection)
            if not is_outage(error):
                raise
            raise Unavailable(
                f"The database {self.target} failed: {error.args[-1] if error.args else repr(error)}.",
                "Check that it is up and that its disk has room; the server goes on by itself once it is.",
                code="database",
            ) from error
        except BaseException:
            try:
                connection.execute_sql("ROLLBACK")
            except peewee.PeeweeException:
                _drop(connection)
            raise
        finally:
            self._current.reset(current)
            binding.connection.reset(bound)

    def _set_synced(self, synced: bool) -> None:
        self._writer.connect(reuse_if_open=True)
        self._synced = False  # Should the statement fail.
        self._writer.execute_sql(f"PRAGMA synchronous = {'full' if synced else 'normal'}")
        self._synced = synced

    def _begin(self, connection: peewee.Database, writable: bool) -> None:
        statement = "BEGIN IMMEDIATE" if writable and not self.target.is_mysql else "BEGIN"
        try:
            connection.connect(reuse_if_open=True)
            connection.execute_sql(statement)
        except OUTAGES:
            # The server may have restarted, or closed this connection while it was idle.
            _drop(connection)
            connection.connect()
            connection.execute_sql(statement)
        if writable and self.target.is_mysql:
            connection.execute_sql("SELECT party_id FROM party FOR UPDATE")

    def _commit(self, connection: peewee.Database, writable: bool) -> None:
        connection.execute_sql("COMMIT")

    def close(self) -> None:
        with self._write_lock:
            self._readers.close()
            _drop(self._writer)


def _run_all(acts: list[Callable[[], object]]) -> None:
    for act in acts:
        try:
            act()
        except Exception:
            log.exception("An action that follows a commit failed.")


def _drop(connection: peewee.Database) -> None:
    with suppress(peewee.PeeweeException, *OUTAGES):
        connection.close()
