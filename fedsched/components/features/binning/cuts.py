"""Chooses a column's bin edges (cuts). Bin i holds the values above cut i − 1 and up to cut i."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]


def quantile(values: Floats, bins: int) -> Floats:
    """Exact quantiles, each a value of the column. Repeated values make for fewer bins, never empty ones."""
    known = np.sort(values[~np.isnan(values)])
    if not len(known):
        return known
    bins = min(bins, len(known))
    cuts = np.unique(known[(np.arange(1, bins) * len(known) - 1) // bins])
    return np.asarray(cuts[cuts < known[-1]])


def bucket(values: Floats, bins: int) -> Floats:
    """Bins of equal width."""
    known = values[~np.isnan(values)]
    if not len(known) or known.min() == known.max():
        return known[:0]
    return np.linspace(known.min(), known.max(), bins + 1, dtype=np.float64)[1:-1]


def categories(values: Floats) -> Floats:
    return np.unique(values[~np.isnan(values)])[:-1]


def assign(values: Floats, cuts: Floats) -> Integers:
    """Missing values get a bin of their own, after the last."""
    return np.where(np.isnan(values), len(cuts) + 1, np.searchsorted(cuts, values))
