"""Reads categories, and picks the cells that a site withholds so that no small one follows from the margins.

Each choice depends on the columns alone, so that another job gets the same cells and nothing more.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import combinations_with_replacement

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

Counts = NDArray[np.int64]
Flags = NDArray[np.bool_]

MISSING = "(missing)"
# The counts of so many values follow from their number, sum and sum of squares.
FEW_VALUES = 3


def in_order(levels: Iterable[str]) -> list[str]:
    """Whole numbers by their size, then other text, then the missing level."""
    return sorted(levels, key=lambda text: (text == MISSING, len(text) if text.isdecimal() else np.inf, text))


def as_text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Each row's level. 1 and 1.0 are one level, so sites may type a column differently."""
    text = pc.utf8_trim_whitespace(column.cast(pa.string()))
    empty = pc.or_kleene(pc.is_null(column, nan_is_null=True), pc.equal(text, ""))
    return pc.if_else(empty, MISSING, text)


def codes_of(text: pa.ChunkedArray, levels: Sequence[str]) -> Counts:
    """Each row's place among the levels, or their number if it has none of them."""
    places = pc.index_in(text, pa.array(levels, pa.string())).fill_null(len(levels))
    return np.asarray(places.to_numpy(), np.int64)


def small(counts: Counts, floor: int) -> Flags:
    return (counts > 0) & (counts < floor)


def known_codes(text: pa.ChunkedArray) -> Counts:
    """A number for each row's level, and -1 for the missing one."""
    return codes_of(text, [MISSING, *{*text.unique().to_pylist()} - {MISSING}]) - 1


def has_small_cell(columns: Sequence[Counts], floor: int) -> bool:
    """Whether few rows have some code, or some pair of codes in two columns. A negative code is in no cell."""
    for one, other in combinations_with_replacement(columns, 2):
        pairs = (one * (other.max() + 1) + other)[(one >= 0) & (other >= 0)]
        if small(np.unique(pairs, return_counts=True)[1], floor).any():
            return True
    return False


@dataclass(frozen=True)
class Grouping:
    """A site's rows by level. Small levels, and as many more as it takes to hide them, share a last, unnamed code."""

    names: list[str]
    codes: Counts

    @classmethod
    def of(cls, column: pa.ChunkedArray, floor: int) -> "Grouping":
        text = as_text(column)
        levels = in_order(text.unique().to_pylist())
        counts = np.bincount(codes_of(text, levels), minlength=len(levels))
        hidden = small(counts, floor)
        if hidden.any() and counts[hidden].sum() < floor and not hidden.all():
            hidden[np.flatnonzero(~hidden)[counts[~hidden].argmin()]] = True
        names = [level for level, is_hidden in zip(levels, hidden, strict=True) if not is_hidden]
        return cls(names, codes_of(text, names))

    @property
    def hides(self) -> bool:
        return bool((self.codes == len(self.names)).any())

    def places(self, levels: Sequence[str]) -> list[int]:
        """The code of each of the study's levels. One that is absent here looks like one that is hidden."""
        known = {name: code for code, name in enumerate(self.names)}
        return [known.get(level, len(self.names)) for level in levels]


def cross(rows: Grouping, columns: Grouping, floor: int) -> tuple[Counts, Flags]:
    """The counts by code, and the rectangle of them to withhold.

    It covers the small cells, and each of its rows and columns has two cells or more and meets the floor. So the
    margins leave each cell in it a range as wide as the floor. It is the same with the two groupings swapped.
    """
    counts = np.zeros((len(rows.names) + 1, len(columns.names) + 1), np.int64)
    np.add.at(counts, (rows.codes, columns.codes), 1)
    unsafe = small(counts, floor)
    down, across = np.asarray(unsafe.any(axis=1)), np.asarray(unsafe.any(axis=0))
    while down.any():
        taller, wider = _widened(counts.T, across, down, floor), _widened(counts, down, across, floor)
        if (taller == down).all() and (wider == across).all():
            break
        down, across = taller, wider
    return counts, np.outer(down, across)


def _widened(counts: Counts, down: Flags, across: Flags, floor: int) -> Flags:
    short = down & ((counts[:, across].sum(axis=1) < floor) | (across.sum() < 2))
    gains = np.where(across, 0, counts[short].sum(axis=0))
    wider = across.copy()
    wider[gains.argmax()] |= gains.any()
    return wider


def singles_out(values: NDArray[np.float64], floor: int) -> bool:
    """Whether the count, sum and sum of squares of these values would tell of fewer rows than the floor."""
    counts = np.unique(values, return_counts=True)[1]
    cells = counts if len(counts) <= FEW_VALUES else np.array([len(values) - counts.max()])
    return bool(small(cells, floor).any())


def samples(values: NDArray[np.float64], groups: Grouping, floor: int) -> list[NDArray[np.float64] | None]:
    """Each code's known values, or None if they are withheld. Those withheld are safe together, as a total shows them."""
    known = ~np.isnan(values)
    parts = [values[known & (groups.codes == code)] for code in range(len(groups.names) + 1)]
    hidden = np.array([singles_out(part, floor) for part in parts])
    if len(np.unique(values[known])) <= FEW_VALUES:  # Its means are a cross-tabulation.
        hidden |= cross(groups, Grouping.of(pa.chunked_array([values]), floor), floor)[1].any(axis=1)
    for code in sorted(range(len(parts)), key=lambda code: len(parts[code])):
        if not hidden.any() or not singles_out(values[known & hidden[groups.codes]], floor):
            break
        hidden[code] |= len(parts[code]) > 0
    hidden[-1] |= groups.hides
    return [None if is_hidden else part for part, is_hidden in zip(parts, hidden, strict=True)]
