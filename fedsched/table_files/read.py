"""Stores an uploaded file as a table: all of it, or nothing."""

import gzip
import zlib
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow as pa

from fedsched.core.errors import Invalid
from fedsched.table_files.batches import store_batches
from fedsched.table_files.columns import converted, survey_columns, with_numbers
from fedsched.table_files.delimited import DelimitedFile
from fedsched.table_files.encoding import CHUNK_BYTES, as_utf8
from fedsched.table_files.layout import find_layout
from fedsched.table_files.options import MAX_BYTES, ReadOptions, ReadResult
from fedsched.table_files.ragged import as_two_columns
from fedsched.table_files.typed import ARROW_END, arrow_batches, parquet_batches
from fedsched.table_files.wording import too_large

StoreBatches = Callable[..., ReadResult]  # `store_batches`, with the target and the options filled in.
GZIP = b"\x1f\x8b"
OTHER_FORMATS = (
    (b"\xd0\xcf\x11\xe0", "an old (.xls) or password-protected workbook"),
    (b"%PDF-", "a PDF document"),
    (b"\xfd7zXZ", "compressed with xz"),
    (b"\x28\xb5\x2f\xfd", "compressed with zstd"),
    (b"BZh91AY", "compressed with bzip2"),
    (GZIP, "compressed twice"),
    (b"<?xml", "XML"),
    (b"<!DOCTYPE", "a web page"),
    (b"<html", "a web page"),
    (b'{"', "JSON"),
    (b"[{", "JSON"),
)
TYPED = ("parquet", "arrow")
TEXT_OPTIONS = ("no_header", "ragged", "separator", "encoding", "sheet", "skip_lines", "totals")
UNUSED_OPTIONS = {
    "parquet": TEXT_OPTIONS,
    "arrow": TEXT_OPTIONS,
    "xlsx": ("ragged", "separator", "encoding"),
    "csv": ("sheet",),
}


def store_file(
    source: Path, target: Path, options: ReadOptions, scratch: Path, *, max_bytes: int = MAX_BYTES
) -> ReadResult:
    """Writes `source`, whose content tells its format, to `target` as a synced Arrow IPC file.

    Raises `Invalid` or `TooLarge`, and then leaves nothing in `scratch` or at `target`.
    """
    options = replace(options, thousands=" ") if options.thousands == "space" else options
    options.check()
    notes: list[str] = []
    scratch.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=scratch) as name:
        folder = Path(name)
        if compressed := _start(source).startswith(GZIP):
            source = _gunzip(source, folder / "unpacked", max_bytes)
        format = _format(source)
        for option in UNUSED_OPTIONS[format] + ("decimal",) * (format in TYPED and not options.thousands):
            if getattr(options, option) not in (None, False):
                notes.append(f"--{option.replace('_', '-')} has no effect on a {format} file.")
        store = partial(store_batches, target=target, options=options, scratch=folder, max_bytes=max_bytes)
        if format in TYPED:
            with pa.OSFile(str(source)) as file:
                schema, batches = (
                    arrow_batches(file)
                    if format == "arrow"
                    else parquet_batches(file, options.id_column, notes)
                )
                if options.thousands:
                    schema, batches = with_numbers(schema, batches, options, folder, notes)
                result = store(schema, batches, format=format)
        else:
            result = _store_text(source, store, options, folder, max_bytes, format)
    return replace(result, format=result.format + ".gz" * compressed, notes=notes + result.notes)


def _start(source: Path) -> bytes:
    with source.open("rb") as file:
        return file.read(16)


def _format(source: Path) -> str:
    start = _start(source)
    if start.startswith(b"PAR1\x15"):  # The fifth byte opens a Thrift structure; no column name has it.
        return "parquet"
    if start.startswith(ARROW_END[:4]):
        return "arrow"
    if start.startswith(b"PK\x03\x04"):
        return "xlsx"
    for magic, what in OTHER_FORMATS:
        if start.startswith(magic):
            raise Invalid(f"The file is {what}.", "Save it as CSV (plain or gzip), Parquet or xlsx.")
    return "csv"


def _gunzip(source: Path, target: Path, max_bytes: int) -> Path:
    try:
        with gzip.open(source) as packed, target.open("wb") as file:
            while chunk := packed.read(CHUNK_BYTES):
                if file.tell() + len(chunk) > max_bytes:
                    raise too_large(max_bytes)
                file.write(chunk)
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise Invalid("The gzip file is damaged or cut short.", "Copy or compress it again.") from None
    return target


def _store_text(
    source: Path, store: StoreBatches, options: ReadOptions, folder: Path, max_bytes: int, format: str
) -> ReadResult:
    notes: list[str] = []
    encoding = None
    if is_sheet := format == "xlsx":
        from fedsched.table_files.workbook import sheet_as_csv  # openpyxl is slow to import.

        source = sheet_as_csv(source, options, folder, max_bytes, notes)
        options = replace(options, separator=",")
    else:
        source, encoding = as_utf8(source, options.encoding, folder)
        if options.ragged:
            source, options = as_two_columns(source, options, folder, notes)
    layout = find_layout(source, options, folder, notes)
    text = DelimitedFile(source, layout, options.totals, is_sheet=is_sheet)
    columns = survey_columns(text, layout, options, notes)
    schema = pa.schema(column.field for column in columns)
    batches = (converted(batch, columns, schema) for batch in text.batches())
    if not is_sheet and layout.separator == "\t":
        format = "tsv"
    stored = store(schema, batches, options=options, format=format, locate=text.locate)
    separator = None if is_sheet else layout.separator
    return replace(stored, separator=separator, encoding=encoding, notes=notes + stored.notes)
