"""A query's result as Arrow batches. The query runs on the user's side, so no server sees the password.

Values are fetched as the database prints them and then converted, so whatever has no exact Arrow type stays
that text.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import datetime
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

import pyarrow as pa

from fedsched.core.errors import Invalid

BATCH_ROWS = 10_000
CONNECT_SECONDS = 10
_DECIMAL_DIGITS_MAX = 38
_MYSQL_NO_SCALE = 31
_FORMS = "Write postgresql://USER@HOST:PORT/NAME or mysql://USER@HOST:PORT/NAME."


@dataclass
class Result:
    """A running query, whose rows are fetched and converted one batch at a time."""

    schema: pa.Schema
    fetch: Callable[[int], Sequence[Sequence[Any]]]
    where: str
    notes: list[str]
    errors: type[Exception]

    def batches(self) -> Iterator[pa.RecordBatch]:
        while True:
            with _explained(self.where, self.errors):
                if not (rows := self.fetch(BATCH_ROWS)):
                    return
            columns = zip(*rows, strict=True)
            yield pa.record_batch(
                [_convert(*pair) for pair in zip(self.schema, columns, strict=True)], schema=self.schema
            )


def _convert(field: pa.Field, values: Sequence[Any]) -> pa.Array:
    if field.type in (pa.binary(), pa.bool_()):
        return pa.array(values, field.type)
    try:
        if pa.types.is_timestamp(field.type) and field.type.tz:  # Arrow reads no offset such as +08:05:43.
            return pa.array([value and datetime.fromisoformat(value) for value in values], field.type)
        return pa.array(values, pa.string()).cast(field.type)
    except ValueError as error:
        hint = "Nothing was stored. Cast the column to text in the query, or leave such rows out."
        raise Invalid(
            f"Column {field.name!r} holds a value that is no {field.type}: {error}.", hint
        ) from None


@contextmanager
def _explained(where: str, errors: type[Exception]) -> Iterator[None]:
    try:
        yield
    except errors as error:
        said = str(error.args[-1] if error.args else error).strip().splitlines()[0]
        raise Invalid(f"The database {where} says: {said}", "Nothing was stored.") from None


@contextmanager
def run_query(url: str, query: str) -> Iterator[Result]:
    """In a read-only transaction, with the rows left at the database until they are wanted."""
    try:
        parts = urlsplit(url)
        where = f"{parts.hostname or 'localhost'}{f':{parts.port}' if parts.port else ''}{parts.path}"
    except ValueError:
        raise Invalid("That is not a database's URL.", _FORMS) from None
    scheme = parts.scheme.partition("+")[0]
    if scheme in ("postgresql", "postgres"):
        opened = _postgresql(f"postgresql:{url.partition(':')[2]}", query, where)
    elif scheme in ("mysql", "mariadb"):
        opened = _mysql(url, query, where)
    else:
        raise Invalid("Tables can be imported from PostgreSQL and MySQL.", _FORMS)
    with opened as result:
        yield result


def _decimal(name: str, digits: int | None, scale: int | None, notes: list[str]) -> pa.DataType:
    if digits is not None and scale is not None and 0 <= scale <= digits <= _DECIMAL_DIGITS_MAX:
        return pa.decimal128(digits, scale)
    notes.append(
        f"Column {name!r} is stored as text, since no number type holds all its digits. Cast it to get numbers."
    )
    return pa.string()


@contextmanager
def _postgresql(url: str, query: str, where: str) -> Iterator[Result]:
    import psycopg
    from psycopg.types.string import TextLoader

    kinds = {
        **dict.fromkeys(("int2", "int4", "int8"), pa.int64()),
        **dict.fromkeys(("float4", "float8"), pa.float64()),
        "bool": pa.bool_(),
        "bytea": pa.binary(),
        "date": pa.date32(),
        "timestamp": pa.timestamp("us"),
        "timestamptz": pa.timestamp("us", "UTC"),
    }
    with _explained(where, psycopg.Error):
        connection = psycopg.connect(url, connect_timeout=CONNECT_SECONDS, client_encoding="utf8")
    with closing(connection), connection.cursor("rows") as cursor:
        connection.read_only = True
        names = {}
        for kind in connection.adapters.types:
            names[kind.oid] = kind.name
            for oid in (kind.array_oid, *([] if kind.name in ("bool", "bytea") else [kind.oid])):
                cursor.adapters.register_loader(oid, TextLoader)
        with _explained(where, psycopg.Error):
            connection.execute("SET DateStyle = ISO; SET extra_float_digits = 3")
            cursor.execute(query.encode())
        fields, notes = [], list[str]()
        for column in cursor.description or ():
            if (name := names.get(column.type_code, "")) == "numeric":
                fields.append((column.name, _decimal(column.name, column.precision, column.scale, notes)))
            else:
                fields.append((column.name, kinds.get(name, pa.string())))
        yield Result(pa.schema(fields), cursor.fetchmany, where, notes, psycopg.Error)


@contextmanager
def _mysql(url: str, query: str, where: str) -> Iterator[Result]:
    import pymysql
    from pymysql.constants import FIELD_TYPE as TYPE
    from pymysql.constants import FLAG

    parts = urlsplit(url)
    options: dict[str, Any] = dict(parse_qsl(parts.query))
    if unknown := sorted(options.keys() - {"unix_socket", "ssl_ca", "ssl_cert", "ssl_key"}):
        raise Invalid(
            f"A MySQL URL has no option {unknown[0]!r}.",
            "It takes unix_socket, ssl_ca, ssl_cert and ssl_key.",
        )
    if "ssl_ca" in options:
        options.update(ssl_verify_cert=True, ssl_verify_identity=True)
    kinds = {
        **dict.fromkeys((TYPE.TINY, TYPE.SHORT, TYPE.INT24, TYPE.LONG, TYPE.LONGLONG, TYPE.YEAR), pa.int64()),
        **dict.fromkeys((TYPE.FLOAT, TYPE.DOUBLE), pa.float64()),
        **dict.fromkeys((TYPE.DATETIME, TYPE.TIMESTAMP), pa.timestamp("us")),
        TYPE.DATE: pa.date32(),
    }
    with _explained(where, pymysql.Error):
        connection = pymysql.connect(
            host=parts.hostname,
            port=parts.port or 3306,
            user=unquote(parts.username or ""),
            password=unquote(parts.password or "") or os.environ.get("MYSQL_PWD", ""),
            database=unquote(parts.path[1:]) or None,
            connect_timeout=CONNECT_SECONDS,
            conv={**pymysql.converters.encoders},  # type: ignore[dict-item]  # No decoders, so values stay text.
            init_command="SET SESSION TRANSACTION READ ONLY",
            **options,
        )
    with closing(connection):
        cursor: Any = connection.cursor(pymysql.cursors.SSCursor)
        with _explained(where, pymysql.Error):
            cursor.execute(query)
        if not cursor.description:
            raise Invalid("The query gives no rows.", "Write a SELECT.")
        fields, notes = [], list[str]()
        # The public description has neither a column's flags nor whether it holds bytes.
        for column, (encoding, _) in zip(cursor._result.fields, cursor._result.converters, strict=True):
            unsigned = bool(column.flags & FLAG.UNSIGNED)
            if encoding is None:
                kind = pa.binary()
            elif (
                column.flags & FLAG.ZEROFILL
                and column.type_code != TYPE.YEAR
                and kinds.get(column.type_code) == pa.int64()
            ):
                kind = pa.string()
            elif column.type_code == TYPE.NEWDECIMAL:
                kind = _decimal(
                    column.name, column.length - bool(column.scale) - (not unsigned), column.scale, notes
                )
            elif column.type_code == TYPE.LONGLONG and unsigned:
                kind = pa.uint64()
            else:
                kind = kinds.get(column.type_code, pa.string())
            fields.append((column.name, kind))
        try:
            for column in cursor._result.fields:
                if column.type_code == TYPE.FLOAT and column.scale >= _MYSQL_NO_SCALE:
                    raise Invalid(
                        f"Column {column.name!r} is a FLOAT, of which MySQL sends only six digits.",
                        f"Nothing was stored. Select CAST({column.name} AS DOUBLE) AS {column.name} instead.",
                    )
            yield Result(pa.schema(fields), cursor.fetchmany, where, notes, pymysql.Error)
        finally:
            cursor._result.unbuffered_active = False  # Or closing would read all the rows that are left.
