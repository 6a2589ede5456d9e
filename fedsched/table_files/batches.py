"""Stores a stream of typed record batches as a table, whatever it came from."""

import json
import shutil
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedsched.core.errors import Invalid, suggest
from fedsched.files import sync
from fedsched.table_files.ids import Ids
from fedsched.table_files.options import (
    ID_KEY,
    MAX_BYTES,
    NUMBERED_KEY,
    WRITTEN_IDS_KEY,
    ReadOptions,
    ReadResult,
)
from fedsched.table_files.plain import as_plain, plain_type
from fedsched.table_files.repeats import RepeatFinder
from fedsched.table_files.wording import ANOTHER_ID, Locate, counted, listed, places, shown, too_large

BATCH_BYTES = 8 << 20


def joined(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Joins small batches into ones of about BATCH_BYTES."""
    pending, size = [], 0
    for batch in batches:
        pending.append(batch)
        size += batch.get_total_buffer_size()
        if size >= BATCH_BYTES:
            whole, pending, size = pa.concat_batches(pending), [], 0
            yield whole
    if pending:
        yield pa.concat_batches(pending)


def by_position(rows: list[int]) -> str:
    return places("row", [row + 1 for row in rows])


def check_columns(names: list[str], options: ReadOptions) -> None:
    """Refuses repeated names, and options that name no column."""
    if not names:
        raise Invalid("The file has no columns.", "Check that it is the file you meant.")
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise Invalid(
            f"More than one column is named {listed(repeated)}.",
            "Give each column its own name. If the file has no header, use --no-header.",
        )
    wanted = [("--id-column", options.id_column), *(("--text-column", n) for n in options.text_columns)]
    for flag, name in wanted:
        if name is not None and name not in names:
            raise Invalid(
                f"{flag} names {shown(name)}, but the columns are {listed(names, 30)}.",
                suggest(name, names, otherwise="Name one of those."),
            )


def store_batches(
    schema: pa.Schema,
    batches: Iterable[pa.RecordBatch],
    target: Path,
    options: ReadOptions,
    scratch: Path,
    *,
    format: str,
    locate: Locate = by_position,
    max_bytes: int = MAX_BYTES,
) -> ReadResult:
    """Reads `batches` once and writes `target`, or raises and leaves nothing.

    Types become plain, and the id column and `options.text_columns` become text.
    """
    check_columns(schema.names, options)
    stored, id_column, notes = _stored_schema(schema, options)
    rows, ids = 0, Ids(id_column, options, locate)
    position = stored.names.index(id_column)
    try:
        with TemporaryDirectory(dir=scratch) as name:
            finder = RepeatFinder(folder := Path(name))
            with pa.OSFile(str(target), "wb") as sink, pa.ipc.new_file(sink, stored) as writer:
                for batch in filter(len, batches):
                    batch = _conform(batch, stored, rows + 1 if options.no_id else None)
                    written = batch[position]
                    if not options.no_id:
                        batch = batch.set_column(position, id_column, ids.checked(written, rows))
                        finder.add(batch[position], rows)
                    _write(writer, batch, written if options.id_format else None)
                    if sink.tell() > max_bytes:
                        raise too_large(max_bytes)
                    rows += batch.num_rows
            notes += ids.notes()
            dropped, example = np.zeros(rows, bool), [rows, rows]
            for pairs in finder.pairs():
                dropped[pairs[:, 0 if options.duplicates == "last" else 1]] = True
                example = min(example, pairs[pairs[:, 0].argmin()].tolist())
            if repeats := int(np.count_nonzero(dropped)):
                if not options.duplicates:
                    raise Invalid(
                        f"The id {shown(_cell(target, id_column, example[0]))} is repeated in column "
                        f"{shown(id_column)}, on {locate(example)} ({counted(repeats, 'repeat')} in all).",
                        f"Keep one row of each with --duplicates first or --duplicates last, {ANOTHER_ID}",
                    )
                _copy_rows(Path(shutil.move(target, folder / "repeated")), target, stored, ~dropped)
                notes.append(
                    f"Dropped {counted(repeats, 'row')} with a repeated id, keeping the {options.duplicates} of each."
                )
                rows -= repeats
        if not rows:
            raise Invalid(
                "The table has column names but no rows.", "If its only line is data, use --no-header."
            )
        sync(target)
    except BaseException:
        target.unlink(missing_ok=True)
        raise
    columns = [{"name": field.name, "type": _type_name(field.type)} for field in stored]
    return ReadResult(rows, columns, id_column, format, None, None, notes)


def stored_batches(path: Path) -> Iterator[tuple[pa.RecordBatch, pa.Array | None]]:
    """Each batch, with its ids as the user wrote them if `--id-format` applied."""
    # Not mapped: the pages of a mapped file would count as this process's memory.
    with pa.OSFile(str(path)) as file:
        reader = pa.ipc.open_file(file)
        for index in range(reader.num_record_batches):
            batch, metadata = reader.get_batch_with_custom_metadata(index)
            written = (metadata or {}).get(WRITTEN_IDS_KEY)
            yield batch, pa.array(json.loads(written), pa.string()) if written else None


def _write(writer: pa.ipc.RecordBatchFileWriter, batch: pa.RecordBatch, written: pa.Array | None) -> None:
    # As a column, the written ids would reach every step.
    metadata = None if written is None else {WRITTEN_IDS_KEY: json.dumps(written.to_pylist())}
    writer.write_batch(batch, custom_metadata=metadata)


def _cell(path: Path, name: str, row: int) -> str:
    for batch, _ in stored_batches(path):
        if row < len(batch):
            break
        row -= len(batch)
    return str(batch[name][row])


def _copy_rows(source: Path, target: Path, schema: pa.Schema, kept: np.ndarray) -> None:
    with pa.OSFile(str(target), "wb") as sink, pa.ipc.new_file(sink, schema) as writer:
        for batch, written in stored_batches(source):
            mask, kept = pa.array(kept[: len(batch)]), kept[len(batch) :]
            _write(writer, batch.filter(mask), None if written is None else written.filter(mask))


def _type_name(kind: pa.DataType) -> str:
    return f"float{kind.bit_width}" if pa.types.is_floating(kind) else str(kind)


def _stored_schema(schema: pa.Schema, options: ReadOptions) -> tuple[pa.Schema, str, list[str]]:
    fields, notes = [], []
    if (id_column := options.id_among(schema.names)) is None:
        id_column = "id"
        while id_column in schema.names:
            id_column = f"row_{id_column}"
        fields.append(pa.field(id_column, pa.string()))
    for field in schema:
        kind = plain_type(field.type)
        if field.name == id_column and kind != pa.string():
            notes.append(f"The id column {shown(id_column)} was {_type_name(kind)} and is stored as text.")
        if field.name == id_column or field.name in options.text_columns:
            kind = pa.string()
        fields.append(pa.field(field.name, kind))
    numbered = options.no_id or (schema.metadata or {}).get(NUMBERED_KEY) == id_column.encode()
    marks = (ID_KEY, NUMBERED_KEY) if numbered else (ID_KEY,)
    return pa.schema(fields, dict.fromkeys(marks, id_column)), id_column, notes


def _conform(batch: pa.RecordBatch, stored: pa.Schema, first_number: int | None) -> pa.RecordBatch:
    if batch.schema.equals(stored):
        return batch
    columns = batch.columns
    if first_number is not None:
        columns.insert(0, pa.array(np.arange(first_number, first_number + batch.num_rows)))
    return pa.record_batch([_cast(*pair) for pair in zip(columns, stored, strict=True)], schema=stored)


def _cast(column: pa.Array, field: pa.Field) -> pa.Array:
    if column.type == field.type:
        return column
    try:
        column = as_plain(column)
        if pa.types.is_floating(column.type) and field.type == pa.string():
            # Arrow would spell the id 12345678901.0 as 1.2345678901e+10, which matches no partner's.
            exact = 2.0 ** (53 if column.type == pa.float64() else 24)
            whole = pc.and_(pc.equal(pc.floor(column), column), pc.less_equal(pc.abs(column), exact))
            digits = pc.if_else(whole, column, None).cast(pa.int64(), safe=False).cast(pa.string())
            return pc.coalesce(digits, pc.if_else(pc.is_nan(column), None, column).cast(pa.string()))
        return column.cast(field.type)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        raise Invalid(
            f"Column {shown(field.name)} holds {column.type}, which cannot be stored as text.",
            f"Leave it out of --text-column, {ANOTHER_ID}",
        ) from None
