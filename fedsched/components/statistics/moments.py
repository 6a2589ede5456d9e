"""Means, deviations and quantiles of many columns at once, for values of any magnitude."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
_CELLS_AT_ONCE = 1 << 16


@dataclass
class Moments:
    """Figures of the values that are not NaN, one for each column. They are NaN where there is none."""

    count: Floats
    mean: Floats
    deviation: Floats
    least: Floats
    most: Floats


def parts(columns: Floats) -> Iterator[slice]:
    """Runs of columns that are small enough to work on together. `columns` has a row for each."""
    step = max(_CELLS_AT_ONCE // max(columns.shape[1], 1), 1)
    return (slice(start, start + step) for start in range(0, len(columns), step))


def unit_of(magnitude: Floats) -> Floats:
    """A power of two near each magnitude. In that unit no square overflows or vanishes, and nothing is rounded."""
    return np.asarray(np.ldexp(1.0, np.clip(np.frexp(np.nan_to_num(magnitude))[1], -1000, 1000)))


def moments(columns: Floats) -> Moments:
    found = np.empty((5, len(columns)))
    for part in parts(columns):
        values = columns[part]
        known = ~np.isnan(values)
        count = known.sum(axis=1)
        least, most = (each.reduce(values, axis=1, initial=np.nan) for each in (np.fmin, np.fmax))
        unit = unit_of(np.fmax(-least, most))
        values = np.where(known, values / unit[:, None], 0)
        with np.errstate(invalid="ignore"):
            # Within the range, so that a constant column's deviation is zero, and not rounding noise.
            mean = np.clip(values.sum(axis=1) / count, least / unit, most / unit)
            deviation = np.sqrt((np.where(known, values - mean[:, None], 0) ** 2).sum(axis=1) / count)
        found[:, part] = count, mean * unit, deviation * unit, least, most
    return Moments(*found)


def quantiles(columns: Floats, share: float | None) -> Floats:
    """For each column, the least value that this share of its values do not exceed. With None, the median."""
    found = np.full(len(columns), np.nan)
    for part in parts(columns) if columns.shape[1] else ():
        ordered = np.sort(columns[part], axis=1)
        count, each = (~np.isnan(ordered)).sum(axis=1), np.arange(len(ordered))
        if share is None:
            found[part] = ordered[each, (count - 1) // 2] / 2 + ordered[each, count // 2] / 2
        else:
            found[part] = ordered[each, rank(count, share)]
    return found


def rank(count: NDArray[np.int64] | int, share: float) -> NDArray[np.int64]:
    """A quantile's place among sorted values. It allows for rounding: in binary, 0.07 of 100 is just over 7."""
    return np.asarray(np.maximum(np.ceil(count * share * (1 - 1e-14)) - 1, 0), np.int64)
