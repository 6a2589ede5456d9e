"""Prepared queries: peewee builds their SQL only once, since building it takes ten times as long as running it."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple, TypeVar

from peewee import BooleanField, Value

from fedsched.db import binding
from fedsched.db.models import JsonField, Row

R = TypeVar("R", bound=Row)

_ROWS_AT_ONCE = 64
# In one statement, for SQLite before 3.32.
VARIABLES_MAX = 999


class _Slot(NamedTuple):
    """A placeholder for the argument at this position."""

    number: int


class Prepared:
    """Caches the SQL of a function that builds a query.

    The function is called with placeholders, so it must not inspect its arguments. The real values must be of
    the database's own types. A list stands for the values of an IN.
    """

    def __init__(self, build: Callable[..., Any]) -> None:
        self._build = build
        self._written: dict[object, tuple[str, list[Any]]] = {}

    def execute(self, *arguments: Any) -> Any:
        connection = binding.connection.get()
        shape = (connection.param, *[len(each) if type(each) is list else None for each in arguments])
        if shape not in self._written:
            slots = (Value(_Slot(number), converter=False, unpack=False) for number in range(2**31))
            placeholders = [
                [next(slots) for _ in each] if type(each) is list else next(slots) for each in arguments
            ]
            self._written[shape] = self._build(*placeholders).sql()
        sql, parameters = self._written[shape]
        values = [value for each in arguments for value in (each if type(each) is list else (each,))]
        return connection.execute_sql(sql, [values[p.number] if type(p) is _Slot else p for p in parameters])

    def tuples(self, *arguments: Any) -> list[tuple[Any, ...]]:
        return list(self.execute(*arguments).fetchall())

    def rows(self, model: type[R], *arguments: Any) -> list[R]:
        """For a query that selects all of one model's columns."""
        names, readers = _columns(model)
        found = []
        for values in self.execute(*arguments).fetchall():
            row = model(__no_default__=True)
            row.__data__ = data = dict(zip(names, values, strict=True))
            for name, read in readers:
                if data[name] is not None:
                    data[name] = read(data[name])
            found.append(row)
        return found


@cache
def _columns(model: Any) -> tuple[list[str], list[tuple[str, Callable[[Any], Any]]]]:
    fields = model._meta.sorted_fields
    return [f.name for f in fields], [
        (f.name, f.python_value) for f in fields if isinstance(f, JsonField | BooleanField)
    ]


@cache
def _insert(model: Any, names: tuple[str, ...]) -> Prepared:
    def build(values: list[Any]) -> Any:
        rows = [values[start : start + len(names)] for start in range(0, len(values), len(names))]
        return model.insert_many(rows, fields=[model._meta.fields[name] for name in names])

    return Prepared(build)


@cache
def _update(model: Any, names: tuple[str, ...]) -> Prepared:
    return Prepared(
        lambda values, id_: model.update(dict(zip(names, values, strict=True))).where(model.id == id_)
    )


def _stored(model: Any, names: Sequence[str], row: Mapping[str, Any]) -> list[Any]:
    return [model._meta.fields[name].db_value(row[name]) for name in names]


def insert(model: type[Row], rows: Sequence[Mapping[str, Any]]) -> int:
    """All rows have the same keys. Returns the id of the row, if there is just one."""
    if not rows:
        return 0
    id_, names = 0, tuple(rows[0])
    # peewee adds the columns that have defaults, so all are counted.
    at_once = min(_ROWS_AT_ONCE, VARIABLES_MAX // len(_columns(model)[0]))
    for start in range(0, len(rows), at_once):
        values = [value for row in rows[start : start + at_once] for value in _stored(model, names, row)]
        id_ = _insert(model, names).execute(values).lastrowid
    return id_


def save(row: Any) -> None:
    """Like `row.save()`, for a model whose key is the serial `id`."""
    model: Any = type(row)
    if row.id is None:
        row.id = insert(model, [dict(sorted(row.__data__.items()))])
    else:
        names = tuple(sorted(row._dirty))
        _update(model, names).execute(_stored(model, names, row.__data__), row.id)
    row._dirty.clear()


def tuples(query: Any) -> list[tuple[Any, ...]]:
    return list(query.tuples())


def distinct(query: Any) -> list[Any]:
    """The values of a query's one column, sorted, so that no database's own order shows."""
    return sorted(value for (value,) in query.distinct().tuples())
