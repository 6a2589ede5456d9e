"""A step's output as the CSV that FATE's clients read. Only a download imports this, and with it Arrow."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from fedsched.table_files.write import csv_cells

_BATCH_ROWS = 10_000
_CLASSES = b"fedsched.classes"
_SCORED = ("score", "prediction", "type")
_FATE_SCORED = ("label", "predict_result", "predict_score", "predict_detail", "type")


def as_csv(file: Path, limit: int) -> tuple[list[str], Iterator[bytes]]:
    """The header, and the file. A learner's rows get FATE's columns."""
    table = pa.ipc.open_file(pa.memory_map(str(file))).read_all()
    table = table if limit < 0 else table.slice(0, min(limit, table.num_rows))
    names = table.column_names
    scored = names[:1] == ["id"] and set(_SCORED) <= set(names) and pa.types.is_floating(table["score"].type)
    header = ["id", *_FATE_SCORED] if scored else names

    def lines() -> Iterator[bytes]:
        yield _lines([csv_cells(pa.array([name]), False) for name in header])
        for batch in table.to_batches(_BATCH_ROWS):
            if batch.num_rows:
                yield _lines(_scored_cells(batch) if scored else [csv_cells(c, False) for c in batch.columns])

    return header, lines() if header else iter(())


def _lines(cells: list[pa.Array]) -> bytes:
    rows = pc.binary_join_element_wise(*(column.fill_null("") for column in cells), ",")
    return "".join(f"{row}\n" for row in rows.to_pylist()).encode()


def _scored_cells(batch: pa.RecordBatch) -> list[pa.Array]:
    label = batch["label"] if "label" in batch.schema.names else pa.nulls(batch.num_rows, pa.string())
    cells = [
        csv_cells(c, False) for c in (batch["id"], label, batch["prediction"], batch["score"], batch["type"])
    ]
    # The SDK reads this cell only as Python's spelling of a dict, in quotes even if it has no comma.
    details = ['"' + repr(detail).replace('"', '""') + '"' for detail in _details(batch)]
    return [*cells[:-1], pa.array(details), cells[-1]]


def _details(batch: pa.RecordBatch) -> list[dict[str, Any]]:
    classes = [str(value) for value in json.loads((batch.schema.metadata or {}).get(_CLASSES, b"[]"))]
    scores = batch["score"].fill_null(float("nan")).to_pylist()
    if len(classes) == 2:
        return [{classes[0]: 1 - score, classes[1]: score} for score in scores]
    if classes and all(f"score_{name}" in batch.schema.names for name in classes):
        columns = [batch[f"score_{name}"].to_pylist() for name in classes]
        return [dict(zip(classes, row, strict=True)) for row in zip(*columns, strict=True)]
    return [{"label": score} for score in scores]
