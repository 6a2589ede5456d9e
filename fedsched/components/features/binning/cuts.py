"""Chooses a column's bin edges (cuts). Bin i holds the values above cut i − 1 and up to cut i."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]


def quantile(values: Floats, bins: int, shifts: Integers | int = 0) -> Floats:
    """Exact quantiles, each a value of the column. Repeated values make for fewer bins, never empty ones.

    `shifts` moves each cut by so many rows.
    """
    known = np.sort(values[~np.isnan(values)])
    if not len(known):
        return known
    bins = min(bins, len(known))
    ranks = (np.arange(1, bins) * len(known) - 1) // bins + np.resize(shifts, bins - 1)
    cuts = np.unique(known[ranks.clip(0, len(known) - 1)])
    return np.asarray(cuts[cuts < known[-1]])


def bucket(values: Floats, bins: int, outliers: int = 0) -> Floats:
    """Bins of equal width, over a range that leaves out so many values at each end."""
    known = values[~np.isnan(values)]
    if outliers:
        known = np.sort(known)[outliers:-outliers]
    if not len(known) or known.min() == known.max():
        return known[:0]
    return np.linspace(known.min(), known.max(), bins + 1, dtype=np.float64)[1:-1]


def categories(values: Floats) -> Floats:
    return np.unique(values[~np.isnan(values)])[:-1]


def assign(values: Floats, cuts: Floats) -> Integers:
    """Missing values get a bin of their own, after the last."""
    return np.where(np.isnan(values), len(cuts) + 1, np.searchsorted(cuts, values))
