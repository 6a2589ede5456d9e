"""Adds noise to counts of rows, merges bins that are under the floor, and estimates counts from noisy ones."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from fedsched import TaskTerms
from fedsched.components.communicator import Communicator
from fedsched.components.features.binning.cuts import Floats, Integers

# No draw is more deviations than this, so that a noisy count fits its field in a plaintext.
LARGEST = 8


@dataclass(frozen=True)
class Noise:
    """A party's secret noise for counts, which has been charged to its budget. All zeros if it allows `exact`."""

    _random: np.random.Generator | None = None
    deviation: float = 0.0

    @classmethod
    def charge(cls, terms: TaskTerms, *inputs: Any, sums: int, rows: int) -> "Noise":
        """`inputs` are all that the counts depend on, with parameters as the job gave them."""
        if terms.exact:
            return cls()
        return cls(terms.random(*map(_quick, inputs), sums=sums, rows=rows), terms.deviation)

    @classmethod
    def growing(cls, terms: TaskTerms, *inputs: Any, sums: int, rows: int) -> "Noise":
        """As `charge`, but larger for each new set of inputs, so that a series of binnings cannot be averaged."""
        if terms.exact:
            return cls()
        random, factor = terms.growing_random("counts", *map(_quick, inputs), sums=sums, rows=rows)
        return cls(random, terms.deviation * factor)

    def draw(self, *shape: int) -> Integers:
        if self._random is None:
            return np.zeros(shape, np.int64)
        drawn = self._random.normal(size=shape).clip(-LARGEST, LARGEST)
        return np.asarray(np.rint(drawn * self.deviation), np.int64)


def fingerprint(comm: Communicator, *inputs: Any) -> str:
    """Stands for a seat's inputs in the others' noise. Every seat calls it, and if none adds noise, it is empty."""
    if comm.broadcast("all_exact", all(comm.gather("exact", comm.terms.exact))):
        return ""
    return comm.terms.fingerprint(*map(_quick, inputs)).hex()


def _quick(value: Any) -> Any:
    """Arrays of numbers are hashed whole, but a table's cells one by one."""
    if isinstance(value, pa.Table):
        return [value.column_names, *(column.to_numpy() for column in value.columns)]
    return value


def large_bins(sizes: Integers, floor: int, noise: Noise) -> tuple[list[int], bool]:
    """The cuts to keep so that no bin is under the floor, and whether missing values (the last size) stay apart.

    With noise, each bin must reach a secret size of its own, about two deviations above the floor. So the number
    of bins does not tell whether some cuts hold exactly so many rows.
    """
    least = iter(np.maximum(floor, floor + 2 * noise.deviation + noise.draw(len(sizes) + 1)).tolist())
    *known, missing = sizes.tolist()
    apart = min(missing, sum(known)) >= next(least)
    ends, rows, needed = [], 0, next(least)
    for index, size in enumerate(known):
        if (rows := rows + size) >= needed:
            ends.append(index)
            rows, needed = 0, next(least)
    return ends[:-1], apart


def estimate(counts: Integers, variances: Floats) -> Integers:
    """The likely counts by bin and class, from noisy ones whose variance in each bin is given.

    Noise makes bins differ in their mix of labels, which would raise every IV. So each class's departures from an
    even mix are scaled down, until their squares have lost what the noise is expected to have added.
    """
    if not (noisy := variances > 0).any():
        return counts
    sizes, totals = np.maximum(counts[noisy].sum(axis=1), 1), np.maximum(counts[noisy].sum(axis=0), 1)
    shares = totals / totals.sum()
    even = np.outer(sizes, shares)
    departures = counts[noisy] - even
    added = (variances[noisy] * (1 / sizes - 1 / sizes.sum())).sum()
    added *= (1 - shares) ** 2 + (len(shares) - 1) * shares**2
    seen = np.maximum((departures**2 / sizes[:, None]).sum(axis=0), 1e-12)
    likely = counts.copy()
    # A count of zero cannot be told from one of a few rows, and would give an extreme WOE.
    likely[noisy] = np.maximum(np.rint(even + departures * np.sqrt(np.maximum(1 - added / seen, 0))), 1)
    return likely
