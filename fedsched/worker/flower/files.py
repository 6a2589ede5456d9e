"""Gives an app its input table as a file, and makes a table of the files that it wrote."""

import os
from pathlib import Path

import pyarrow as pa
import pyarrow.csv

from fedsched.core.errors import StepError

PIECE_BYTES = 1 << 20
_SCHEMA = pa.schema({"path": pa.string(), "content": pa.binary()})


def as_csv(table: pa.Table, file: Path) -> Path:
    try:
        pyarrow.csv.write_csv(table, file)
    except pa.ArrowException as error:
        print(error)
        raise StepError("A column of the input, such as one of lists, cannot be written as CSV.") from None
    return file


def written_in(folder: Path) -> pa.Table:
    """Each plain file is one row, or several in a row if it is large. `Job.download_files` reads this form."""
    batches = []
    for file in sorted(folder.rglob("*")):
        if file.is_file() and not file.is_symlink():
            path = os.fsencode(file.relative_to(folder)).decode(errors="backslashreplace")
            with file.open("rb") as opened:
                for _ in range(0, file.stat().st_size or 1, PIECE_BYTES):
                    batches.append(pa.record_batch([[path], [opened.read(PIECE_BYTES)]], schema=_SCHEMA))
    return pa.Table.from_batches(batches, _SCHEMA)
