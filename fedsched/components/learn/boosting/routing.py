"""Predicts with finished trees. A host reveals a row's direction only at those of its splits that the row reaches."""

import numpy as np

from fedsched.components.communicator import GUEST, Communicator
from fedsched.components.features.binning.cuts import Floats
from fedsched.components.learn.boosting.columns import Features
from fedsched.components.learn.boosting.growing import Tree

# Trees are walked together, to save round trips, up to this many rows in all of them.
ROWS_AT_ONCE = 1 << 23


def leaf_sums(comm: Communicator, features: Features, trees: list[Tree], width: int) -> Floats | None:
    """At the guest, each row's sum of leaf weights, where tree i counts towards column i modulo `width`."""
    if not comm.is_guest:
        while questions := comm.recv("questions", GUEST):
            answers = [features.goes_left(trees[tree][split], rows) for tree, split, rows in questions]
            comm.send("answers", answers, GUEST)
        return None
    everyone = np.arange(features.table.num_rows, dtype=np.uint32)
    totals, step = np.zeros((len(everyone), width)), max(1, ROWS_AT_ONCE // max(1, len(everyone)))
    for start in range(0, len(trees), step):
        level = [
            (number, tree[0], everyone) for number, tree in enumerate(trees[start : start + step], start)
        ]
        while level:
            asked = {
                host: [
                    (number, node["split"], rows) for number, node, rows in level if node.get("owner") == host
                ]
                for host in comm.hosts
            }
            for host in filter(asked.get, asked):
                comm.send("questions", asked[host], host)
            replies = {host: iter(comm.recv("answers", host)) for host in filter(asked.get, asked)}
            below = []
            for number, node, rows in level:
                if "weight" in node:
                    totals[rows, number % width] += node["weight"]
                    continue
                own = node["owner"] == GUEST
                mask = features.goes_left(node["split"], rows) if own else next(replies[node["owner"]])
                for child, side in enumerate((mask, ~mask), node["left"]):
                    if side.any():
                        below.append((number, trees[number][child], rows[side]))
            level = below
    comm.broadcast("questions", [])
    return totals
