"""Chooses a column's bin edges (cuts). Bin i holds the values above cut i − 1 and up to cut i."""

from decimal import Decimal
from typing import Literal

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
# Where a quantile's cut goes: into the nearest gap between two values or, as in FATE, into the next one up.
Rule = Literal["nearest", "upper"]


def quantile(values: Floats, bins: int, rule: Rule, shifts: Integers | int = 0) -> Floats:
    """Exact quantiles, each a value of the column. Repeated values make for fewer bins, never empty ones.

    `shifts` moves each cut by so many rows.
    """
    known = np.sort(values[~np.isnan(values)])
    gaps = np.flatnonzero(known[1:] > known[:-1]) + 1  # Each as the number of rows under it.
    if not len(gaps):
        return known[:0]
    bins = min(bins, len(known))
    # Places are multiplied by `bins`, to stay whole.
    wanted = np.arange(1, bins) * len(known) + np.resize(shifts, bins - 1) * bins
    after = np.searchsorted(gaps * bins, wanted)
    lower, upper = gaps[np.maximum(after - 1, 0)], gaps[np.minimum(after, len(gaps) - 1)]
    if rule == "nearest":
        # Of two as near, the more central wins, and then the wider: a mirrored column chooses the same.
        nearer = np.sign(2 * wanted - (lower + upper) * bins)
        central = np.sign(len(known) - lower - upper)
        wider = np.sign((known[upper] / 2 - known[upper - 1] / 2) - (known[lower] / 2 - known[lower - 1] / 2))
        upper = np.where(4 * nearer + 2 * central + wider >= 0, upper, lower)
    return np.unique(known[upper - 1])


def bucket(values: Floats, bins: int, outliers: int = 0) -> Floats:
    """Bins of equal width, over a range that leaves out so many values at each end."""
    known = values[~np.isnan(values)]
    if outliers:
        known = np.sort(known)[outliers:-outliers]
    if not len(known) or known.min() == known.max():
        return known[:0]
    # In decimal, as people write the values: in binary, three widths of 0.3 fall short of 0.9.
    low, high = (Decimal(repr(float(end))) for end in (known.min(), known.max()))
    return np.unique([float(low + (high - low) * index / bins) for index in range(1, bins)])


def categories(values: Floats) -> Floats:
    return np.unique(values[~np.isnan(values)])[:-1]


def assign(values: Floats, cuts: Floats) -> Integers:
    """Missing values get a bin of their own, after the last."""
    return np.where(np.isnan(values), len(cuts) + 1, np.searchsorted(cuts, values))
