"""Reading plain values, where whole rows would be waste."""

from typing import Any


def tuples(query: Any) -> list[tuple[Any, ...]]:
    return list(query.tuples())


def distinct(query: Any) -> list[Any]:
    """The values of a query's one column, sorted, so that no database's own order shows."""
    return sorted(value for (value,) in query.distinct().tuples())
