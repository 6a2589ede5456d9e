"""Joins a column's many small bins into a few that keep what they say about a label of two values."""

import math
from collections import deque
from collections.abc import Callable
from typing import Annotated, Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field

from fedsched.components.binning import evidence
from fedsched.components.binning.cuts import Floats, Integers

Fraction = Annotated[float, Field(ge=0, le=1)]


class Optimal(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    metric: Literal["iv", "gini", "chi_square", "ks"] = "iv"
    min_bin_pct: Fraction = 0.05
    max_bin_pct: Fraction = 1.0
    mixture: bool = True
    init_method: Literal["quantile", "bucket"] = "quantile"
    init_bin_num: Annotated[int, Field(ge=2, le=10_000)] = 1000


def kept_cuts(counts: Integers, bin_num: int, settings: Optimal, adjustment: float) -> list[int]:
    """The indexes of the cuts to keep. `counts` has a row for each bin and a column for each label."""
    if settings.metric == "ks":
        return _split(counts, bin_num, settings)
    return _merge(counts, bin_num, settings, adjustment)


def _merge(counts: Integers, bin_num: int, settings: Optimal, adjustment: float) -> list[int]:
    """Joins the cheapest neighbours: those that lack a label first, then small ones, then any."""
    rows, totals = counts.sum(), np.maximum(counts.sum(axis=0), 1)
    least, most = math.ceil(settings.min_bin_pct * rows), math.floor(settings.max_bin_pct * rows)
    kept = list(range(len(counts) - 1))

    def join_while(faulty: Callable[[Integers], NDArray[np.bool_]], sides: int) -> None:
        nonlocal counts
        while len(counts) > 1:
            faults, sizes = faulty(counts).astype(int), counts.sum(axis=1)
            pairs = np.flatnonzero((faults[:-1] + faults[1:] >= sides) & (sizes[:-1] + sizes[1:] <= most))
            if not len(pairs):
                return
            costs = _costs(counts[pairs], counts[pairs + 1], settings.metric, totals, adjustment)
            at = pairs[costs.argmin()]
            counts = np.vstack([counts[:at], counts[at] + counts[at + 1], counts[at + 2 :]])
            del kept[at]

    for sides in (2, 1) if settings.mixture else ():
        join_while(lambda bins: np.asarray(bins.min(axis=1) == 0), sides)
    for sides in (2, 1):
        join_while(lambda bins: np.asarray(bins.sum(axis=1) < least), sides)
    join_while(lambda bins: np.full(len(bins), len(bins) > bin_num), 1)
    return kept


def _costs(left: Integers, right: Integers, metric: str, totals: Integers, adjustment: float) -> Floats:
    def iv(bins: Integers) -> Any:
        return evidence.weigh(bins[:, 0], bins[:, 1], totals, adjustment)[1] * bins.any(axis=1)

    def gini(bins: Integers) -> Any:
        return 2 * bins.prod(axis=1) / np.maximum(bins.sum(axis=1), 1) ** 2

    both = left + right
    if metric == "iv":
        costs = iv(left) + iv(right) - iv(both)
    elif metric == "gini":
        costs = gini(both) - gini(left) - gini(right)  # Not weighted by size, as in FATE.
    else:
        margins = both.prod(axis=1, dtype=float) * left.sum(axis=1) * right.sum(axis=1)
        determinant = (left[:, 0] * right[:, 1] - left[:, 1] * right[:, 0]).astype(float)
        costs = both.sum(axis=1) * determinant**2 / np.maximum(margins, 1)
    return np.where(both.any(axis=1), costs, -np.inf)


def _split(counts: Integers, bin_num: int, settings: Optimal) -> list[int]:
    """Cuts where the labels' distributions differ most, or else in the middle, and again on both sides."""
    least = max(1, math.ceil(settings.min_bin_pct * counts.sum()))
    kept: list[int] = []
    waiting = deque([(0, len(counts))])
    while waiting and len(kept) < bin_num - 1:
        start, stop = waiting.popleft()
        left = counts[start:stop].cumsum(axis=0)
        if not left[-1].all():
            continue
        right, shares = left[-1] - left, left / left[-1]
        gaps = np.abs(shares[:, 0] - shares[:, 1])
        large = np.minimum(left.sum(axis=1), right.sum(axis=1)) >= least
        at = int(gaps.argmax()) if gaps.any() and large[gaps.argmax()] else len(gaps) // 2
        if large[at] and (not settings.mixture or (left[at].all() and right[at].all())):
            kept.append(start + at)
            halves = [(start, start + at + 1), (start + at + 1, stop)]
            waiting += halves[::-1] if right[at].sum() > left[at].sum() else halves
    return sorted(kept) or [max(0, len(counts) // 2 - 1)][: len(counts) - 1]
