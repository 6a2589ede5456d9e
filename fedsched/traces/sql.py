"""Runs users' SQL on DuckDB, which can reach nothing but the tables that it is given."""

import threading
import warnings
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import duckdb
import pyarrow as pa

from fedsched.core.errors import Invalid

_LOCKED: Mapping[str, Any] = {
    "enable_external_access": False,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "allow_community_extensions": False,
    "python_enable_replacements": False,
    "temp_directory": "",
    "memory_limit": "1GB",
    "max_execution_time": 60_000,
    "threads": 1,  # Traces run side by side instead.
    "disabled_optimizers": "filter_pushdown",  # On a table this small, it costs more than it saves.
    "lock_configuration": True,
}
_HINT = "A query is one SELECT over `spans` and `links`. `DESCRIBE spans` lists the columns."


class _SwappableTable:
    """Lets one registered table serve every trace, since registering takes half as long as a query."""

    def __init__(self, table: pa.Table) -> None:
        self.table = table

    def __arrow_c_schema__(self) -> object:
        return self.table.schema.__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self.table.__arrow_c_stream__(requested_schema)


class Sql:
    """Runs queries on one connection for each thread, since opening one takes as long as ten queries.

    Only a SELECT runs, so one trace's query leaves nothing behind for the next.
    """

    def __init__(self) -> None:
        self._local = threading.local()
        self._connections: list[duckdb.DuckDBPyConnection] = []
        # The way that it recommends plans each query twice.
        warnings.filterwarnings("ignore", "Arrow output on a DB-API result")

    def run(self, sql: str, tables: Mapping[str, pa.Table]) -> pa.Table:
        local = self._local
        if not hasattr(local, "connection"):
            local.connection, local.sql, local.slots = duckdb.connect(config=dict(_LOCKED)), None, {}
            self._connections.append(local.connection)
        try:
            if local.sql != sql:
                local.statement, local.sql = _select(local.connection, sql), sql
            for name, table in tables.items():
                if name not in local.slots:
                    local.connection.register(name, slot := _SwappableTable(table))
                    local.slots[name] = slot
                local.slots[name].table = table
            return _with_integers(local.connection.execute(local.statement).to_arrow_table())
        except duckdb.Error as error:
            raise Invalid(f"The query failed. {error}", _HINT, code="sql") from None

    def interrupt(self) -> None:
        for connection in self._connections:
            connection.interrupt()

    def close(self) -> None:
        while self._connections:
            self._connections.pop().close()
        self._local = threading.local()


def _select(connection: duckdb.DuckDBPyConnection, sql: str) -> Any:
    statements = connection.extract_statements(sql.encode(errors="replace").decode())
    if [statement.type for statement in statements] != [duckdb.StatementType.SELECT]:
        raise Invalid("The query is not a single SELECT.", _HINT, code="sql")
    return statements[0]


def _with_integers(table: pa.Table) -> pa.Table:
    """DuckDB sums integers into 128 bits, which Arrow would hand on as decimals."""
    for index, field in enumerate(table.schema):
        if field.type == pa.decimal128(38, 0):
            with suppress(pa.ArrowInvalid):
                table = table.set_column(index, field.name, table.column(index).cast(pa.int64()))
    return table
