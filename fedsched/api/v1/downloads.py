"""Streams a table as a CSV or Parquet reply."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any, Literal

from flask import Response
from pydantic import Field

from fedsched.api.user_auth import Query

_TYPES = {"csv": "text/csv", "parquet": "application/vnd.apache.parquet"}
TABLE_FILE: dict[str, Any] = {"description": "The table.", "content": {kind: {} for kind in _TYPES.values()}}


class Download(Query):
    """The format of a downloaded table."""

    format: Literal["csv", "parquet"] = "csv"
    raw: bool = Field(
        default=False, description="Leave text that a spreadsheet would run as a formula unescaped."
    )


def table_file(file: Path, query: Download) -> Response:
    from fedsched.table_files.write import export

    return _stream(export(file, query.format, query.raw), query)


def scores_file(outputs: list[tuple[str, Path]], query: Download) -> Response:
    from fedsched.operation.data.scores import by_input_id
    from fedsched.table_files.write import export_table

    return _stream(export_table(by_input_id(outputs), query.format, query.raw), query)


def _stream(chunks: Iterator[bytes], query: Download) -> Response:
    # The first chunk is made now, while a failure can still become an error reply.
    return Response(chain([next(chunks, b"")], chunks), mimetype=_TYPES[query.format])
