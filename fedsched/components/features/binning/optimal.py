"""Optimal binning: merges a column's many small bins into a few that still predict a binary label."""

import math
from collections import deque
from collections.abc import Callable
from typing import Annotated, Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field

from fedsched.components.features.binning import evidence
from fedsched.components.features.binning.cuts import Floats, Integers
from fedsched.components.parameters import Fraction


class Optimal(BaseModel):
    """The parameter `optimal`: how small bins are made and merged."""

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
    bins = counts.T.astype(float, order="C")  # A row for each label, which makes the sums below quick.
    costs = _costs(bins, settings.metric, totals, adjustment)

    def join_while(faulty: Callable[[Floats], NDArray[np.bool_]], sides: int) -> None:
        nonlocal bins, costs
        while kept:
            faults, sizes = faulty(bins).astype(int), bins[0] + bins[1]
            pairs = np.flatnonzero((faults[:-1] + faults[1:] >= sides) & (sizes[:-1] + sizes[1:] <= most))
            if not len(pairs):
                return
            at = pairs[costs[pairs].argmin()]
            bins[:, at + 1] += bins[:, at]
            bins, costs, near = np.delete(bins, at, axis=1), np.delete(costs, at), max(at - 1, 0)
            costs[near : at + 1] = _costs(bins[:, near : at + 2], settings.metric, totals, adjustment)
            del kept[at]

    for sides in (2, 1) if settings.mixture else ():
        join_while(lambda each: each[0] * each[1] == 0, sides)
    for sides in (2, 1):
        join_while(lambda each: each[0] + each[1] < least, sides)
    join_while(lambda each: np.full(len(each[0]), len(each[0]) > bin_num), 1)
    return kept


def _costs(bins: Floats, metric: str, totals: Integers, adjustment: float) -> Floats:
    """What is lost by joining each bin to the next."""

    def iv(each: Any) -> Any:
        return evidence.weigh(each[0], each[1], totals, adjustment)[1] * (each[0] + each[1] > 0)

    def gini(each: Any) -> Any:
        return 2 * each[0] * each[1] / np.maximum(each[0] + each[1], 1) ** 2

    left, right = bins[:, :-1], bins[:, 1:]
    both = left + right
    if metric == "chi_square":
        margins = both[0] * both[1] * (left[0] + left[1]) * (right[0] + right[1])
        determinant = left[0] * right[1] - left[1] * right[0]
        costs = (both[0] + both[1]) * determinant**2 / np.maximum(margins, 1)
    else:
        # Gini impurity is not weighted by the bins' sizes, as in FATE.
        worth, sign = (iv, 1) if metric == "iv" else (gini, -1)
        alone = worth(bins)
        costs = sign * (alone[:-1] + alone[1:] - worth(both))
    return np.where(both[0] + both[1] > 0, costs, -np.inf)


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
