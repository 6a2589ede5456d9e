"""Lets one set of models serve several databases in one process.

peewee binds a model to one database. Ours are bound to a proxy, which passes everything on to the
connection of the transaction that the calling thread is in. A query outside a transaction is an error.
"""

from contextvars import ContextVar
from typing import Any

import peewee

connection: ContextVar[peewee.Database] = ContextVar("connection")


class CurrentConnection(peewee.DatabaseProxy):
    """A proxy for the connection of the calling thread's transaction."""

    def __getattr__(self, name: str) -> Any:
        if (current := connection.get(None)) is None:
            raise AttributeError(f"{name}: queries belong inside Database.read() or Database.write()")
        return getattr(current, name)
