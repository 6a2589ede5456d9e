"""Reads Parquet files and Arrow streams, whose columns have types already, in batches of bounded size."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import pyarrow as pa
import pyarrow.parquet as pq

from fedsched.core.errors import Invalid
from fedsched.table_files.batches import BATCH_BYTES, joined
from fedsched.table_files.plain import longest_entry
from fedsched.table_files.wording import listed

ARROW_END = b"\xff\xff\xff\xff\0\0\0\0"
Batches = tuple[pa.Schema, Iterator[pa.RecordBatch]]


@contextmanager
def _reading(what: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError, OSError, ValueError) as error:
        if getattr(error, "errno", None):
            raise  # The disk's fault, not the file's.
        raise Invalid(f"The {what} is damaged, cut short or encrypted.", "Copy or export it again.") from None


def _validated(batches: Iterable[pa.RecordBatch], what: str) -> Iterator[pa.RecordBatch]:
    with _reading(what):
        for batch in batches:
            batch.validate(full=True)
            step = BATCH_BYTES // (sum(map(longest_entry, batch.columns)) + 1) + 1
            yield from (batch.slice(start, step) for start in range(0, batch.num_rows, step))


def arrow_batches(file: pa.NativeFile) -> Batches:
    with _reading("Arrow stream"):
        # Arrow itself would take a stream that was cut between two batches for whole.
        if file.read_at(len(ARROW_END), max(0, file.size() - len(ARROW_END))) != ARROW_END:
            raise pa.ArrowInvalid("no end mark")
        file.seek(0)
        reader = pa.ipc.open_stream(file)
    return reader.schema, _validated(reader, "Arrow stream")


def parquet_batches(source: pa.NativeFile, id_column: str | None, notes: list[str]) -> Batches:
    """As with a frame, pandas' named index comes first and its unnamed one is left out."""
    reading = {"buffer_size": 1 << 16, "pre_buffer": False, "page_checksum_verification": True}
    with _reading("Parquet file"):
        # In nanoseconds, Spark's dates outside the years 1677 to 2262 would wrap around.
        file = pq.ParquetFile(source, coerce_int96_timestamp_unit="us", **reading)
        schema = file.schema_arrow
        index = (schema.pandas_metadata or {}).get("index_columns", [])
        texts = [column.path for column in file.schema if column.physical_type == "BYTE_ARRAY"]
        coded = pq.ParquetFile(source, metadata=file.metadata, read_dictionary=texts, **reading)
    names = schema.names
    levels = [level for level in index if level in names]
    if unnamed := [name for name in levels if name.startswith("__index_level_") and name != id_column]:
        notes.append(f"Skipped pandas' unnamed index, {listed(unnamed)}.")
    order = sorted((p for p, n in enumerate(names) if n not in unnamed), key=lambda p: names[p] not in levels)
    fields = [schema.field(position) for position in order]
    # Of evenly spaced integers, pandas stores only the range.
    ranges = [r for r in index if isinstance(r, dict) and r.get("name") not in (None, *names)]
    ranges = [r for r in ranges if len(range(r["start"], r["stop"], r["step"])) == file.metadata.num_rows]
    schema = pa.schema([*((str(r["name"]), pa.int64()) for r in ranges), *fields], schema.metadata)

    def batches() -> Iterator[pa.RecordBatch]:
        done = 0
        for group in range(file.num_row_groups):
            for batch in file.iter_batches(_rows_that_fit(coded, group), [group], use_threads=False):
                rows = slice(done, done := done + batch.num_rows)
                made = [pa.array(range(r["start"], r["stop"], r["step"])[rows], pa.int64()) for r in ranges]
                yield pa.record_batch([*made, *batch.select(order).columns], schema=schema)

    return schema, _validated(joined(batches()), "Parquet file")


def _rows_that_fit(coded: pq.ParquetFile, group: int) -> int:
    """A file's sizes count a text once however many rows share it, so the dictionaries are measured too."""
    facts = coded.metadata.row_group(group)
    row_bytes = max(facts.total_byte_size // max(facts.num_rows, 1), 8 * facts.num_columns, 1)
    texts = [c for c in map(facts.column, range(facts.num_columns)) if c.physical_type == "BYTE_ARRAY"]
    shared = [column.path_in_schema for column in texts if column.has_dictionary_page]
    if shared and (first := next(coded.iter_batches(1, [group], shared, use_threads=False), None)):
        row_bytes += sum(map(longest_entry, first.columns))
    return int(min(65536, BATCH_BYTES // row_bytes + 1))
