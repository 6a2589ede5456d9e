"""Gives each row that went into a prediction its score, also where a step rewrote the ids."""

from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from fedsched.core.errors import Invalid
from fedsched.table_files.batches import stored_batches
from fedsched.table_files.options import ID_KEY

_RESULTS = {"score": pa.float64(), "prediction": pa.int64()}


def by_input_id(outputs: Sequence[tuple[str, Path]]) -> pa.Table:
    """`id`, `score`, `prediction` and `matched` for each row of the first of these steps' outputs, in its order."""
    made = [(step, pa.ipc.open_file(pa.memory_map(str(file))).read_all()) for step, file in outputs]
    ids, (last, scored) = _ids(made[0][1]), made[-1]
    if not _RESULTS.keys() & set(scored.column_names):
        raise Invalid(
            f"Step {last} made no scores: its output has no column `score` or `prediction`.",
            "Read it with `fedsched job output`, or predict with another step's model, with --step.",
        )
    rows = pa.array(range(len(ids)), pa.int64())
    for (_, before), (step, after) in pairwise(made):
        rows = _places(before, after, step).take(rows)
    written = [part for _, part in stored_batches(outputs[0][1]) if part is not None]
    columns = {"id": pa.chunked_array(written) if written else ids}  # As before `--id-format` rewrote them.
    for name, kind in _RESULTS.items():
        columns[name] = scored[name].take(rows) if name in scored.column_names else pa.nulls(len(ids), kind)
    return pa.table({**columns, "matched": rows.is_valid()}, metadata={ID_KEY: b"id"})


def count_scored(scores: pa.Table) -> int:
    return int(pc.sum(pc.or_(*(scores[name].is_valid() for name in _RESULTS)), min_count=0).as_py())


def _id_name(table: pa.Table) -> str:
    name: str = (table.schema.metadata or {}).get(ID_KEY, b"").decode()
    return name if name in table.column_names else table.column_names[0]


def _ids(table: pa.Table) -> pa.ChunkedArray:
    return table[_id_name(table)].cast(pa.string())


def _within(values: pa.ChunkedArray, others: pa.ChunkedArray) -> bool:
    return bool(pc.all(pc.is_in(values, value_set=others), min_count=0).as_py())


def _places(before: pa.Table, after: pa.Table, step: str) -> pa.Array:
    """Where each row of a step's input is in its output, or null.

    If the step rewrote the ids, the columns that it left alone must show which row is which.
    """
    old, new = _ids(before), _ids(after)
    in_place = pa.array(range(len(old)), pa.int64())
    if old.equals(new):
        return in_place
    if _within(new, old):
        return pc.index_in(old, value_set=new)
    kept = [
        field.name
        for field in after.schema
        if field.name in before.column_names
        and field.name not in (_id_name(before), _id_name(after))
        and field.type == before[field.name].type
        and not pa.types.is_nested(field.type)
        and _within(after[field.name], before[field.name])
    ]
    if len(old) == len(new) == 1:
        return in_place
    if kept:
        old, new = _cells(before, kept), _cells(after, kept)
        if old.equals(new) and len(old.unique()) > 1:
            return in_place
        places = pc.index_in(old, value_set=new)
        if len(places) - places.null_count == len(new) == len(new.unique()) and _within(new, old):
            return places
    raise Invalid(
        f"Step {step} changed the ids, and its other columns do not show which input row each has come from.",
        "Have it keep its rows in order and pass a column on unchanged, or read the scores with `fedsched job output`.",
    )


def _cells(table: pa.Table, names: Sequence[str]) -> pa.ChunkedArray:
    """Each row's cells in those columns, as one text."""
    cells = (table[name].cast(pa.string()) for name in names)
    return pc.binary_join_element_wise(*cells, "\x1f", null_handling="replace", null_replacement="\x00")
