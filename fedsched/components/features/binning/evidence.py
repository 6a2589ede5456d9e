"""Weight of evidence and information value, from the number of rows with each label in each bin."""

from typing import Any

import numpy as np

from fedsched.components.features.binning.cuts import Floats, Integers


def weigh(events: Integers, others: Integers, totals: Integers, adjustment: float) -> tuple[Floats, Floats]:
    """Each bin's WOE and its part of the IV. A bin that lacks one side gets `adjustment` more rows of both."""
    extra = np.where((events == 0) | (others == 0), adjustment, 0)
    event_rate, other_rate = (events + extra) / totals[0], (others + extra) / totals[1]
    woe = np.log(event_rate / other_rate)
    return woe, (event_rate - other_rate) * woe


def describe(counts: Integers, adjustment: float) -> dict[str, Any]:
    """`counts` is bins by classes, with the bin of missing values last.

    `iv` and `woe` have an entry for each class against the rest; with two classes, only for the larger.
    """
    if not counts[-1].any():
        counts = counts[:-1]
    rows = counts.sum(axis=1)
    ivs, woes = [], []
    for events in counts.T[1:] if counts.shape[1] == 2 else counts.T:
        totals = np.array([events.sum(), (rows - events).sum()])
        woe, parts = weigh(events, rows - events, totals, adjustment)
        ivs.append(float(parts.sum()))
        woes.append(woe.tolist())
    return {"counts": counts.tolist(), "iv": ivs, "woe": woes}


def summarize(columns: dict[str, dict[str, Any]], classes: list[Any]) -> dict[str, Any]:
    def for_class(index: int) -> dict[str, Any]:
        woes = {name: column["woe"][index] for name, column in columns.items()}
        ivs = [(name, column["iv"][index]) for name, column in columns.items()]
        steps = {name: np.diff(woe) for name, woe in woes.items()}
        return {
            "iv": sorted(ivs, key=lambda pair: -pair[1]),
            "woe": woes,
            "monotonic": {name: (step >= 0).all() or (step <= 0).all() for name, step in steps.items()},
        }

    if len(classes) == 2:
        return for_class(0)
    return {str(label): for_class(index) for index, label in enumerate(classes)}
