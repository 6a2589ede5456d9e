"""Splits a table's rows into training, validation and test sets."""

from collections.abc import Sequence
from hashlib import sha256
from typing import Annotated, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pydantic import Field, FiniteFloat, NonNegativeInt, StrictInt

from fedsched import Context, StepError, component
from fedsched.components import tables
from fedsched.components.align.alignment import require_aligned
from fedsched.components.communicator import Communicator

OUTPUTS = ("train_data", "validate_data", "test_data")
SIZES = ("train_size", "validate_size", "test_size")

# A whole number counts rows, and any other is a share of them.
Size = Annotated[StrictInt, Field(ge=0)] | Annotated[float, Field(ge=0, le=1)] | None


def _check(given: dict[str, Any]) -> None:
    sizes = [given[name] for name in SIZES if given[name] is not None]
    if len({type(size) for size in sizes if size}) > 1:
        raise ValueError(f"Give {', '.join(SIZES)} all as shares, or all as numbers of rows.")
    total = sum(sizes)
    if _are_shares(sizes) and (total > 1 + 1e-9 or (len(sizes) == len(SIZES) and total < 1 - 1e-9)):
        raise ValueError(f"{', '.join(SIZES)} add up to {total:g}. Make it 1, or leave one out.")
    if given["stratified"] and not given["shuffle"]:
        raise ValueError("A stratified split needs shuffle.")


@component(
    "hetero_data_split",
    inputs=["data"],
    outputs=OUTPUTS,
    roles=["guest", "host"],
    required_inputs=["data"],
    required_roles=["guest"],
    talks=[("guest", "host")],
    in_prediction=False,
    check=_check,
)
def hetero_data_split(
    ctx: Context,
    *,
    train_size: Size = None,
    validate_size: Size = None,
    test_size: Size = None,
    stratified: bool = False,
    split_points: list[FiniteFloat] | None = None,
    shuffle: bool = True,
    seed: NonNegativeInt | None = None,
) -> None:
    """Splits the rows that all parties share in the same way at each. The guest's parameters decide."""
    comm = Communicator(ctx)
    table = tables.table_input(ctx, "data")
    require_aligned(comm, table, "data")
    sets = None
    if comm.is_guest:
        strata = _strata(table, split_points) if stratified else None
        sets = _assign(table.num_rows, (train_size, validate_size, test_size), strata, shuffle, seed)
    _output(ctx, table, comm.broadcast("sets", sets))


@component(
    "homo_data_split",
    inputs=["data"],
    outputs=OUTPUTS,
    roles=["guest", "host", "local"],
    required_inputs=["data"],
    talks=(),
    in_prediction=False,
    check=_check,
)
def homo_data_split(
    ctx: Context,
    *,
    train_size: Size = None,
    validate_size: Size = None,
    test_size: Size = None,
    stratified: bool = False,
    split_points: list[FiniteFloat] | None = None,
    shuffle: bool = True,
    seed: NonNegativeInt | None = None,
) -> None:
    """Splits each party's own rows into training, validation and test sets."""
    table = tables.table_input(ctx, "data")
    strata = _strata(table, split_points) if stratified else None
    _output(
        ctx, table, _assign(table.num_rows, (train_size, validate_size, test_size), strata, shuffle, seed)
    )


def _are_shares(sizes: Sequence[float | None]) -> bool:
    return not any(isinstance(size, int) and size for size in sizes)


def _counts(rows: int, sizes: Sequence[float | None]) -> NDArray[np.int64]:
    """The rest goes to the first of training, test and validation whose size is not given."""
    if all(size is None for size in sizes):
        sizes = (0.8, 0.2, 0.0)
    wanted = np.array([size or 0 for size in sizes], float) * (rows if _are_shares(sizes) else 1)
    rest = rows - wanted.sum()
    taker = next((place for place in (0, 2, 1) if sizes[place] is None), None)
    if not _are_shares(sizes) and (rest < 0 or (rest and taker is None)):
        print(f"The table has {rows} rows.")
        raise StepError(
            f"{', '.join(SIZES)} add up to {int(wanted.sum())} rows, and the table has "
            f"{'fewer' if rest < 0 else 'more'}. Give them as shares, or leave one out."
        )
    if taker is not None:
        wanted[taker] = max(rest, 0)
    return _rounded(wanted, rows)


def _rounded(wanted: NDArray[np.float64], total: int) -> NDArray[np.int64]:
    """Whole numbers with this total, by the largest remainders."""
    counts = np.floor(wanted).astype(np.int64)
    counts[np.argsort(counts - wanted, kind="stable")[: total - counts.sum()]] += 1
    return counts


def _strata(table: pa.Table, split_points: list[float] | None) -> NDArray[np.int64]:
    label = tables.marked(table, tables.LABEL)
    if label is None:
        raise StepError("A stratified split needs a label. Name it in data_transform.")
    if table[label].null_count:
        raise StepError(f"The label column {label!r} has empty cells, so the split cannot be stratified.")
    if split_points:
        return np.searchsorted(sorted(split_points), tables.numbers(table, label))
    strata: NDArray[np.int64] = pc.index_in(table[label], value_set=pc.unique(table[label])).to_numpy()
    if pa.types.is_floating(table[label].type) and (tables.numbers(table, label) % 1).any():
        raise StepError(f"The label {label!r} is continuous. Give split_points to stratify by its ranges.")
    return strata


def _assign(
    rows: int,
    sizes: Sequence[float | None],
    strata: NDArray[np.int64] | None,
    shuffle: bool,
    seed: int | None,
) -> NDArray[np.uint8]:
    """For each row, its place in OUTPUTS."""
    left = _counts(rows, sizes)
    if seed is not None and strata is not None:
        # A host may know the seed. If it knew the order too, where each stratum is cut would show it labels.
        seed += int.from_bytes(sha256(strata.astype("<i8").tobytes()).digest())
    order = np.random.default_rng(seed).permutation(rows) if shuffle else np.arange(rows)
    if strata is None:
        groups = [order]
    else:
        order = order[np.argsort(strata[order], kind="stable")]
        groups = np.split(order, np.flatnonzero(np.diff(strata[order])) + 1)
    sets = np.zeros(rows, np.uint8)
    # Each stratum shares in what is left, so roundings do not add up. The largest takes the last of them.
    for group in sorted(filter(len, groups), key=len):
        counts = _rounded(left * len(group) / left.sum(), len(group))
        sets[group] = np.repeat(np.arange(len(OUTPUTS)), counts)
        left = left - counts
    return sets


def _output(ctx: Context, table: pa.Table, sets: NDArray[np.uint8]) -> None:
    summary = {"rows": table.num_rows}
    for place, name in enumerate(OUTPUTS):
        part = table.filter(sets == place)
        ctx.output(name, part)
        key = name.replace("_data", "_rows")
        ctx.metric(key, part.num_rows)
        summary[key] = part.num_rows
    ctx.summary(summary)
