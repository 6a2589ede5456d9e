"""The requests from which the client's methods are made."""

from collections.abc import Mapping, Sequence
from typing import Any

from fedsched.client.connection import Connection, route


class Area:
    """A group of the client's methods, which share its connection."""

    _connection: Connection

    def _get(self, *segments: str, **query: Any) -> Any:
        return self._connection.call("GET", route(*segments), query=query)

    def _post(self, path: str, body: Mapping[str, Any] | None = None) -> Any:
        return self._connection.call("POST", path, body)

    def _delete(self, *segments: str | int, **query: Any) -> Any:
        return self._connection.call("DELETE", route(*segments), query=query)


def listed(names: Sequence[str]) -> list[str]:
    """Makes a list, in which a lone string is one name. Taken letter by letter, `demo/*` would grant `*`."""
    return [names] if isinstance(names, str) else list(names)


def table_choices(tables: Sequence[str] | Mapping[str, str]) -> list[str]:
    """The tables to score, as `[PARTY=]NAMESPACE/NAME`, from such texts or from a dict by party."""
    if isinstance(tables, Mapping):
        return [f"{party_id}={table}" for party_id, table in tables.items()]
    return listed(tables)
