"""Counts all sites' events and censored rows on a grid of times, merging intervals until each site's floors are met."""

from bisect import bisect
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fedsched.components.pooled import cells
from fedsched.components.pooled.study import Floats, Study


@dataclass(frozen=True)
class FollowUp:
    """A site's complete rows. A row's kind is twice its group's code, plus 1 for an event."""

    column: str
    all_times: Floats  # The column's known values, sorted, with those of incomplete rows.
    times: Floats
    kinds: cells.Counts
    groups: int

    def between(self, start: float, end: float) -> cells.Counts:
        within = (self.times > start) & (self.times <= end)
        return np.bincount(self.kinds[within], minlength=2 * self.groups)

    def rank(self, time: float) -> int:
        return int(np.searchsorted(self.all_times, time, "right"))

    def time(self, rank: int) -> float:
        return float(self.all_times[min(rank, len(self.all_times)) - 1]) if rank else -np.inf


def life_table(study: Study, own: FollowUp, times: Sequence[float]) -> tuple[list[float], Floats | None]:
    """The times that all sites accept and, at the lead, the counts by interval, group and event.

    The last interval holds the rows that outlast the grid.
    """
    floor = study.terms.min_cell if study.has_rows else 0
    earlier = study.terms.boundaries(own.column) if floor > 1 else []
    edges = [-np.inf]
    for time in times:
        objects = floor > 1 and not (
            _fills(own, edges[-1], time, floor) and _apart(own, earlier, time, floor)
        )
        if not study.shared("objections", objects):
            edges.append(time)
    if floor > 1:
        study.terms.boundaries(own.column, known=earlier, new=[own.rank(time) for time in edges[1:]])
    counts = [own.between(start, end) for start, end in zip(edges, [*edges[1:], np.inf], strict=True)]
    return edges[1:], study.total("counts", np.reshape(counts, (len(edges), own.groups, 2)))


def _fills(own: FollowUp, start: float, end: float, floor: int) -> bool:
    """Whether the interval, and what follows it, have no small cell. A run of empty ones would end at one row's time."""
    inside, after = own.between(start, end), own.between(end, np.inf)
    return not cells.small(np.r_[inside, after], floor).any() and bool(inside.any() or not after.any())


def _apart(own: FollowUp, earlier: list[int], time: float, floor: int) -> bool:
    """Whether no small cell lies between this time and the nearest ones of earlier jobs, on either side."""
    if (rank := own.rank(time)) in earlier:
        return True
    place = bisect(earlier, rank)
    return not any(
        abs(other - rank) < floor or cells.small(own.between(*sorted([own.time(other), time])), floor).any()
        for other in earlier[max(place - 1, 0) : place + 1]
    )
