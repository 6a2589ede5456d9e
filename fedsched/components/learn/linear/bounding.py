"""Standardizes a party's columns and bounds each row's influence, so that noise of one size hides any row."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fedsched import TaskTerms
from fedsched.components.learn.linear.optimizers import Vector
from fedsched.components.learn.linear.scaling import magnitudes

# The most of a row's variance, at a partner, that one set of noisy sums with these columns may explain.
LEVERAGE_MAX = 0.25
LEVERAGE_PASSES = 12


@dataclass(frozen=True)
class Bounded:
    """Columns as `means + scales * values`, where the values have a mean of 0 and lie within a bound."""

    values: Vector
    means: Vector
    scales: Vector

    @classmethod
    def of(cls, columns: Vector, extremes: NDArray[np.int64], clip: float, deviation: float) -> "Bounded":
        centred, means, sizes = _clipped(columns, extremes, clip)
        values = _limit_leverage(np.clip(_ratio(centred, centred.std(axis=0)), -clip, clip), deviation)
        values -= values.mean(axis=0)
        values /= np.maximum(np.abs(values).max(axis=0) / clip, 1)
        # By least squares, so that a clipped column of two values keeps its units.
        return cls(
            values, means * sizes, sizes * _ratio((centred * values).sum(axis=0), (values**2).sum(axis=0))
        )


def extremes_for(
    min_cell: int, width: int, random: np.random.Generator, deviation: float
) -> NDArray[np.int64]:
    """How many cells at each end of each column do not count towards its range: the floor, and a secret number."""
    blur = np.abs(random.normal(0, deviation, width)).astype(np.int64)
    return min_cell - 1 + blur if min_cell else np.zeros(width, np.int64)


def noisy_moments(columns: Vector, terms: TaskTerms, random: np.random.Generator) -> tuple[Vector, Vector]:
    """Means and deviations of the clipped columns, with noise."""
    rows, width = columns.shape
    centred, means, sizes = _clipped(
        columns, extremes_for(terms.min_cell, width, random, terms.deviation), terms.clip
    )
    # Wider than the deviation where one row would otherwise move the mean by more than the noise hides.
    scales = np.maximum(centred.std(axis=0), np.abs(centred).max(axis=0) / terms.clip)
    errors = random.normal(0, terms.deviation, (2, width)) / rows
    return (means + scales * errors[0]) * sizes, scales * np.exp(terms.clip * errors[1]) * sizes


def _clipped(columns: Vector, extremes: NDArray[np.int64], clip: float) -> tuple[Vector, Vector, Vector]:
    """The clipped columns less their means, and those means, both in units of the third result.

    A column's `extremes` highest and lowest cells do not count towards the range that it is clipped to. So a column
    that is constant but for that many cells becomes constant.
    """
    ordered, each = np.sort(columns, axis=0), np.arange(columns.shape[1])
    extremes = np.minimum(extremes, (len(columns) - 1) // 4)
    ends = np.array([ordered[extremes, each], ordered[-1 - extremes, each]])
    sizes = magnitudes(ends)
    with np.errstate(over="ignore"):
        columns, (low, high) = columns / sizes, ends / sizes
    inner = np.clip(columns, low, high)
    middle, reach = inner.mean(axis=0), clip * inner.std(axis=0)
    kept = np.clip(columns, np.minimum(low, middle - reach), np.maximum(high, middle + reach))
    means = np.where(low < high, kept.mean(axis=0), low)
    return np.where(low < high, kept - means, 0.0), means, sizes


def _ratio(above: Vector, below: Vector) -> Vector:
    return above / np.where(below > 0, below, 1)


def _limit_leverage(values: Vector, deviation: float) -> Vector:
    """Shrinks each row that some combination of the columns singles out, despite noise of this deviation."""
    for _ in range(LEVERAGE_PASSES):
        values = values - values.mean(axis=0)
        inverse = np.linalg.inv(values.T @ values + deviation**2 * np.eye(values.shape[1]))
        leverage = ((values @ inverse) * values).sum(axis=1)
        excess = leverage / (1 - leverage) * (1 - LEVERAGE_MAX) / LEVERAGE_MAX
        if excess.max() < 1.01:
            break
        values = values / np.sqrt(np.maximum(excess, 1))[:, None]
    return values
