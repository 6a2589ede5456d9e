"""Counts the labels in hosts' bins. Labels reach a host only encrypted, and bins reach the guest only as counts."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fedsched import Context, StepError
from fedsched.components.communicator import GUEST, Communicator
from fedsched.components.crypto import paillier, sums
from fedsched.components.crypto.spreading import over_cores
from fedsched.components.features.binning import optimal
from fedsched.components.features.binning.cuts import Floats, Integers, assign

# The cuts that are kept lie where the labels change, so enough of them would give a host every label.
ROWS_PER_KEPT_CUT = 10


@dataclass(frozen=True)
class Joining:
    """A party's settings for merging its small bins in optimal binning."""

    bin_num: int
    settings: optimal.Optimal
    adjustment: float

    def apply(self, counts: Integers) -> tuple[list[int], Integers]:
        """The cuts that are kept, and the counts between them. Missing values stay apart."""
        if counts.shape[1] != 2:
            raise StepError(
                "Optimal binning needs a label with two values. Use the method quantile or bucket."
            )
        kept = optimal.kept_cuts(counts[:-1], self.bin_num, self.settings, self.adjustment)
        return kept, np.add.reduceat(counts, [0, *(cut + 1 for cut in kept), len(counts) - 1])


def in_the_clear(values: Floats, cuts: Floats, codes: Integers, classes: int) -> Integers:
    cells = assign(values, cuts) * classes + codes
    return np.bincount(cells, minlength=(len(cuts) + 2) * classes).reshape(-1, classes)


def at_guest(
    ctx: Context, comm: Communicator, codes: Integers, classes: int, key_length: int, adjustment: float
) -> dict[str, dict[str, Integers]]:
    """For each host, and each of its columns by alias, the counts by bin and class."""
    # The first class needs no field: it has the rest of a bin's rows.
    layout, spread = sums.Layout.of(classes - 1, 1, len(codes)), over_cores(ctx)
    if layout.bits > key_length - 2:
        raise StepError(
            f"The label has too many values for a key of {key_length} bits. "
            f"Put the values into groups, or raise `key_length` above {layout.bits + 2}."
        )
    key = paillier.PrivateKey.generate(key_length)
    rows = sums.encrypt_rows(key, np.eye(classes, dtype=np.int64)[codes, 1:], layout, spread)
    comm.broadcast("encrypted_labels", {"n": key.n, "fields": layout.fields, "rows": rows})
    by_host = {}
    for host in comm.hosts:
        reply = comm.recv("label_sums", host)
        counts, kept = {}, {}
        filled = sum(np.count_nonzero(sizes) for sizes in reply["sizes"].values())
        opened = sums.unseal(key, reply["sums"], layout, int(filled), spread)
        for alias, sizes in reply["sizes"].items():
            counts[alias] = table = np.zeros((len(sizes), classes), np.int64)
            table[sizes > 0, 1:], opened = np.split(opened, [np.count_nonzero(sizes)])
            table[:, 0] = sizes - table.sum(axis=1)
        for alias in reply["join"]:
            joining = Joining(reply["bin_num"], optimal.Optimal(**reply["optimal"]), adjustment)
            kept[alias], counts[alias] = joining.apply(counts[alias])
            if len(kept[alias]) * ROWS_PER_KEPT_CUT > len(codes):
                raise StepError(
                    f"Optimal binning would leave {alias} more than one cut for every {ROWS_PER_KEPT_CUT} rows, "
                    "which would show that host the labels. For it, lower `bin_num`, raise "
                    "`optimal.max_bin_pct`, or use the method quantile."
                )
        if kept:
            comm.send("kept_cuts", kept, host)
        by_host[comm.seats[host][1]] = counts
    return by_host


def at_host(
    ctx: Context,
    comm: Communicator,
    columns: dict[str, tuple[Floats, Floats]],
    join: list[str],
    joining: Joining,
) -> dict[str, list[int]]:
    """`columns` has values and cuts by alias. Returns the cuts to keep of those in `join`."""
    binned = [(assign(values, cuts), len(cuts) + 2) for values, cuts in columns.values()]
    sizes = [np.bincount(bins, minlength=size) for bins, size in binned]
    labels, spread = comm.broadcast("encrypted_labels"), over_cores(ctx)
    histograms = sums.by_bin(labels["n"], labels["rows"], binned, spread)
    filled = [
        sums_[bin_] for sums_, rows in zip(histograms, sizes, strict=True) for bin_ in np.flatnonzero(rows)
    ]
    layout = sums.Layout.of(labels["fields"], 1, len(labels["rows"]))
    reply: dict[str, Any] = {
        "sizes": dict(zip(columns, sizes, strict=True)),
        "sums": sums.seal(labels["n"], filled, layout, spread),
        "join": join,
        "bin_num": joining.bin_num,
        "optimal": joining.settings.model_dump(),
    }
    comm.send("label_sums", reply, GUEST)
    return comm.recv("kept_cuts", GUEST) if join else {}
