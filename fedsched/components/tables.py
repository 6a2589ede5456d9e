"""Finds and reads a table's id, label and feature columns, which its schema's metadata names."""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fedsched import Context, StepError

ID = b"fedsched.id"
LABEL = b"fedsched.label"
# On a table of scores: the label value that a high score stands for, as JSON.
POSITIVE = b"fedsched.positive"

SCOPE_REMEDY = (
    "Check the spelling; if the column is another party's, set the parameter for that party alone: "
    "under `at`, or in a FATE conf under `role` instead of `common`."
)


def table_input(ctx: Context, name: str) -> pa.Table:
    table = ctx.input(name)
    if not isinstance(table, pa.Table):
        raise StepError(
            f"The {ctx.role} has no table as its input {name!r}. "
            f"Wire it to a table from a step that the {ctx.role} also runs."
        )
    return table


def marked(table: pa.Table, mark: bytes) -> str | None:
    """The column that the schema's metadata names, if the table still has it."""
    name: str = (table.schema.metadata or {}).get(mark, b"").decode()
    return name if name in table.column_names else None


def id_name(table: pa.Table) -> str:
    return marked(table, ID) or str(table.column_names[0])


def feature_names(table: pa.Table) -> list[str]:
    others = (id_name(table), marked(table, LABEL))
    return [name for name in table.column_names if name not in others]


def with_marks(table: pa.Table, marks: Mapping[bytes, str | None]) -> pa.Table:
    metadata = {**(table.schema.metadata or {}), **marks}
    return table.replace_schema_metadata({key: value for key, value in metadata.items() if value is not None})


def ids(table: pa.Table) -> pa.ChunkedArray:
    name = id_name(table)
    if table[name].null_count:
        raise StepError(f"The id column {name!r} has empty cells. Give every row an id.")
    return table[name].cast(pa.large_string())


def require_columns(table: pa.Table, names: Sequence[str], remedy: str) -> None:
    present = set(table.column_names)
    if missing := [name for name in names if name not in present]:
        print(f"The table's columns are {table.column_names}.")  # Only in the log: partners see errors.
        raise StepError(f"The table has no column {', '.join(map(repr, missing))}. {remedy}")


def numbers(table: pa.Table, name: str) -> NDArray[np.float64]:
    """A column as floats, with NaN where a value is missing."""
    column = table[name]
    if pa.types.is_string(column.type) or pa.types.is_large_string(column.type):
        column = pc.utf8_trim_whitespace(column)
        column = pc.if_else(pc.equal(column, ""), None, column)
    try:
        values: NDArray[np.float64] = column.cast(pa.float64(), safe=False).to_numpy()
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        print(f"Column {name!r}: {error}")  # Arrow's message holds the value, so it stays in this log.
        raise StepError(
            f"Column {name!r} holds a value that is not a number; this party's log shows it. "
            "Correct the value, or list the column under data_transform's `exclude`."
        ) from None
    if np.isinf(values).any():
        raise StepError(f"Column {name!r} holds an infinite value. Correct it, or leave the cell empty.")
    return values


def matrix(table: pa.Table, names: Sequence[str]) -> NDArray[np.float64]:
    """The named columns, which must be complete, side by side."""
    values = np.empty((table.num_rows, len(names)))
    for index, name in enumerate(names):
        values[:, index] = numbers(table, name)
        if np.isnan(values[:, index]).any():
            raise StepError(f"Column {name!r} has missing values. Set `missing_fill` in data_transform.")
    return values


def chosen_features(
    table: pa.Table, names: Sequence[str] | None, indexes: Sequence[int] | None, skip_absent: bool
) -> list[str]:
    """The features named or numbered, in the table's order. With neither list, all of them."""
    features = feature_names(table)
    if names is None and indexes is None:
        return features
    known = set(features)
    absent = [repr(name) for name in names or () if name not in known]
    absent += [f"at index {index}" for index in indexes or () if index >= len(features)]
    if absent:
        print(f"The table has no feature {', '.join(absent)}. Its features are {features}.")
        if not skip_absent:
            raise StepError(f"The table has no feature {', '.join(absent)}. {SCOPE_REMEDY}")
    wanted = {*(names or ()), *(indexes or ())}
    return [name for index, name in enumerate(features) if name in wanted or index in wanted]


def with_numbers(table: pa.Table, columns: Mapping[str, NDArray[np.float64]]) -> pa.Table:
    """Replaces columns where they stand. NaN becomes a missing value."""
    arrays = [
        pa.array(columns[name], mask=np.isnan(columns[name])) if name in columns else column
        for name, column in zip(table.column_names, table.columns, strict=True)
    ]
    return pa.table(arrays, names=table.column_names, metadata=table.schema.metadata)


def quantile(known: NDArray[np.float64], share: float) -> float:
    """The least of the values that at least this share of them do not exceed."""
    return float(np.quantile(known, share, method="inverted_cdf"))
