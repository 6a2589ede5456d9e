"""Keeps the connections that read transactions use."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import peewee

from fedsched.core.errors import Unavailable
from fedsched.db.connections import Target

MYSQL_READERS_MAX = 16
SQLITE_READERS_KEPT = 4
_WAIT_MAX_S = 30


class ReaderPool:
    """Lends connections. MySQL's are costly and limited, so all are kept and readers wait their turn for one."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._idle: list[peewee.Database] = []
        self._turns = threading.Semaphore(MYSQL_READERS_MAX) if target.is_mysql else None

    @contextmanager
    def lend(self) -> Iterator[peewee.Database]:
        if self._turns and not self._turns.acquire(timeout=_WAIT_MAX_S):
            raise Unavailable(
                f"All {MYSQL_READERS_MAX} connections to the database {self._target} stay busy.",
                "Check that it is up and not overloaded.",
                code="database",
            )
        try:
            reader = self._idle.pop()
        except IndexError:
            reader = self._target.connection()
        try:
            yield reader
        finally:
            if self._turns:
                self._idle.append(reader)
                self._turns.release()
            elif len(self._idle) < SQLITE_READERS_KEPT:
                self._idle.append(reader)
            else:
                reader.close()

    def close(self) -> None:
        while self._idle:
            with suppress(peewee.PeeweeException):
                self._idle.pop().close()
