"""Finds quantiles of the sites' values together, by narrowing a range with secure counts."""

import math
from collections.abc import Sequence

import numpy as np

from fedsched.components.pooled.study import Floats, Study

_STEPS, _ROUNDS = 64, 6


def pooled_quantiles(
    study: Study,
    samples: Sequence[Floats],
    shares: Sequence[float],
    counts: Floats,
    means: Floats,
    reach: Floats,
) -> Floats:
    """For each sample and share, the least value that this share of the pooled sample does not exceed.

    `counts` and `means` are the pooled samples', and no value is further than `reach` from its mean.
    """
    own = [_blurred(sample, max(study.terms.min_cell, 1)) for sample in samples]
    wanted = np.maximum(np.ceil(np.outer(counts, shares) - 1e-9), 1)
    low, step = np.outer(means - 2 * reach, np.ones(len(shares))), 4 * reach[:, None]
    for _ in range(_ROUNDS if wanted.size else 0):
        step = step / _STEPS
        edges = low[..., None] + step[..., None] * np.arange(1, _STEPS)
        below = [np.searchsorted(values, at, "right") for values, at in zip(own, edges, strict=True)]
        low = low + step * (study.shared("ranks", below) < wanted[..., None]).sum(axis=-1)
    for found, width in zip(low, step[:, 0], strict=True):
        if width:  # Drop the digits that the search has not settled, so that 63 comes out as 63.
            found[:] = [round(float(value), -math.ceil(math.log10(width)) - 1) for value in found]
    return low


def _blurred(values: Floats, floor: int) -> Floats:
    """The sorted values, each replaced by the mean of its run of `floor` or more. No count can then split a run."""
    if not len(values):
        return values
    runs = max(len(values) // floor, 1)
    edges = np.arange(runs + 1) * len(values) // runs
    sizes = np.diff(edges)
    return np.repeat(np.add.reduceat(np.sort(values), edges[:-1]) / sizes, sizes)
