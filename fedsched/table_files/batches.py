"""Stores a stream of typed record batches as a table, whatever it came from."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedsched.core.errors import Invalid, suggest
from fedsched.files import sync
from fedsched.table_files.ids import RepeatFinder
from fedsched.table_files.options import ID_KEY, MAX_BYTES, ReadOptions, ReadResult
from fedsched.table_files.wording import counted, listed, shown, too_large

ANOTHER_ID = "name another id column with --id-column, or number the rows with --no-id."

# Says where rows, counted from 0, stand in the user's source: "lines 2 and 4".
Locate = Callable[[list[int]], str]


def places(noun: str, numbers: list[int]) -> str:
    return f"{noun}{'s' if len(numbers) > 1 else ''} {' and '.join(map(str, numbers))}"


def _by_position(rows: list[int]) -> str:
    return places("row", [row + 1 for row in rows])


def check_columns(names: list[str], options: ReadOptions) -> None:
    """Refuses repeated names, and options that name no column."""
    if options.no_id and options.id_column is not None:
        raise Invalid("--id-column and --no-id contradict each other.", "Give only one of them.")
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
    locate: Locate = _by_position,
    max_bytes: int = MAX_BYTES,
) -> ReadResult:
    """Reads `batches` once and writes `target`, or raises and leaves nothing.

    Types are kept, except that the id column and `options.text_columns` become text.
    """
    check_columns(schema.names, options)
    stored, id_column, notes = _stored_schema(schema, options)
    rows = padded = 0
    try:
        with TemporaryDirectory(dir=scratch) as folder:
            finder = RepeatFinder(Path(folder))
            with pa.OSFile(str(target), "wb") as sink, pa.ipc.new_file(sink, stored) as writer:
                for batch in batches:
                    if not batch.num_rows:
                        continue
                    batch = _conform(batch, stored, rows + 1 if options.no_id else None)
                    if not options.no_id:
                        padded += _check_ids(batch[id_column], id_column, rows, locate)
                        finder.add(batch[id_column])
                    if sink.tell() + batch.nbytes > max_bytes:
                        raise too_large(max_bytes)
                    writer.write_batch(batch)
                    rows += batch.num_rows
            if repeat := finder.find(batch[id_column] for batch in stored_batches(target)):
                value, *where = repeat
                raise Invalid(
                    f"The id {shown(value)} is repeated in column {shown(id_column)}, on "
                    f"{locate(list(map(int, where)))} ({counted(finder.repeats, 'repeat')} in all).",
                    f"Remove the repeats, {ANOTHER_ID}",
                )
        if not rows:
            raise Invalid(
                "The table has column names but no rows.", "If its only line is data, use --no-header."
            )
        sync(target)
    except BaseException:
        target.unlink(missing_ok=True)
        raise
    if padded:
        notes.append(f"Kept the spaces around {counted(padded, 'id')}; a partner's ids must match exactly.")
    columns = [{"name": field.name, "type": _type_name(field.type)} for field in stored]
    return ReadResult(rows, columns, id_column, format, None, None, notes)


def stored_batches(path: Path) -> Iterator[pa.RecordBatch]:
    # Not mapped: the pages of a mapped file would count as this process's memory.
    with pa.OSFile(str(path)) as file:
        reader = pa.ipc.open_file(file)
        for index in range(reader.num_record_batches):
            yield reader.get_batch(index)


def _type_name(kind: pa.DataType) -> str:
    return f"float{kind.bit_width}" if pa.types.is_floating(kind) else str(kind)


def _stored_schema(schema: pa.Schema, options: ReadOptions) -> tuple[pa.Schema, str, list[str]]:
    fields, notes = [], []
    if options.no_id:
        id_column = "id"
        while id_column in schema.names:
            id_column = f"row_{id_column}"
        fields.append(pa.field(id_column, pa.string()))
    else:
        id_column = schema.names[0] if options.id_column is None else options.id_column
    for field in schema:
        # An IPC file holds one dictionary a column, but each batch may bring its own.
        kind = field.type.value_type if pa.types.is_dictionary(field.type) else field.type
        if field.name == id_column and kind not in (pa.string(), pa.large_string(), pa.string_view()):
            notes.append(f"The id column {shown(id_column)} was {_type_name(kind)} and is stored as text.")
        if field.name == id_column or field.name in options.text_columns:
            kind = pa.string()
        fields.append(pa.field(field.name, kind))
    return pa.schema(fields, {ID_KEY: id_column.encode()}), id_column, notes


def _conform(batch: pa.RecordBatch, stored: pa.Schema, first_number: int | None) -> pa.RecordBatch:
    columns = batch.columns
    if first_number is not None:
        columns.insert(0, pa.array(np.arange(first_number, first_number + batch.num_rows)))
    return pa.record_batch([_cast(*pair) for pair in zip(columns, stored, strict=True)], schema=stored)


def _cast(column: pa.Array, field: pa.Field) -> pa.Array:
    if column.type == field.type:
        return column
    try:
        if column.type == pa.float64() and field.type == pa.string():
            # Arrow would spell the id 12345678901.0 as 1.2345678901e+10, which matches no partner's.
            whole = pc.and_(pc.equal(pc.floor(column), column), pc.less(pc.abs(column), 2.0**63))
            digits = pc.if_else(whole, column, None).cast(pa.int64(), safe=False).cast(pa.string())
            return pc.coalesce(digits, pc.if_else(pc.is_nan(column), None, column).cast(pa.string()))
        return column.cast(field.type)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        raise Invalid(
            f"Column {shown(field.name)} holds {column.type}, which cannot be stored as text.",
            f"Leave it out of --text-column, {ANOTHER_ID}",
        ) from None


def _check_ids(ids: pa.Array, name: str, first_row: int, locate: Locate) -> int:
    """Refuses an empty id, and counts those with spaces around them."""
    trimmed = pc.utf8_trim_whitespace(ids.fill_null(""))
    if (index := pc.index(trimmed, "").as_py()) >= 0:
        raise Invalid(
            f"The id column {shown(name)} is empty on {locate([first_row + index])}.",
            f"Fill it in or remove the row, {ANOTHER_ID}",
        )
    return int(pc.not_equal(trimmed, ids).true_count)
