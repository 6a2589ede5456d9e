"""What `hetero_lr` and `hetero_linr` reveal, and the checks that come before they read a cell."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from fedsched import Context, Reveal
from fedsched.components import tables
from fedsched.components.communicator import Communicator
from fedsched.components.learn import inputs

_SUMS = Reveal(
    "aggregates",
    "the means and spreads of your columns, and how they correlate with each other and with its own, over the "
    "common rows (with noise, unless you allow `exact`)",
    of=("guest", "host"),
    predicting=False,
)
REVEALS = {
    "guest": [
        _SUMS,
        Reveal("rows", "your part of each row's score", of=("host",), predicting=False, if_allowed=True),
        Reveal(
            "rows", "your part of the score of each row that it asks about", of=("host",), predicting=True
        ),
    ],
    "host": [
        _SUMS,
        Reveal(
            "aggregates", "the same of your label, and its number of classes", ("guest",), predicting=False
        ),
    ],
    "arbiter": [Reveal("aggregates", "the loss, and how far the weights move", predicting=False)],
}
# The other metrics are computed from the guest's exact labels.
SHOWS = ("loss", "iterations", "converged", "best_iteration")


@dataclass(frozen=True)
class Agreement:
    """What the terms of all the seats together allow."""

    exact: bool
    guest_exact: bool
    scores_by_id: bool
    min_cell: int
    budget_rows: int


def agree(ctx: Context, comm: Communicator, classifies: bool) -> Agreement:
    """Exchanges the terms, and holds this party's inputs to its own."""
    terms, to_guest = comm.terms, comm.terms.toward("guest")
    if ctx.predicting and not comm.is_guest:
        to_guest.require("rows", "a part of the score of each row that it asks about")
    own = {"exact": terms.exact, "rows": to_guest.rows, "min_cell": terms.min_cell}
    seats = [each for _, each in sorted((comm.all_gather("terms", own) | {comm.rank: own}).items())]
    data = {} if ctx.predicting else inputs.own_tables(ctx, has_model=True)
    agreement = Agreement(
        exact=all(each["exact"] for each in seats),
        guest_exact=bool(seats[0]["exact"]),
        scores_by_id=all(each["rows"] for each in seats[1:]),
        min_cell=max(each["min_cell"] for each in seats),
        budget_rows=max([1, terms.min_rows, *(table.num_rows for table in data.values())]),
    )
    if data:
        _admit(comm, data, agreement, classifies)
    return agreement


def _admit(comm: Communicator, data: Mapping[str, pa.Table], agreement: Agreement, classifies: bool) -> None:
    terms = comm.terms
    for row_type, table in data.items():
        if row_type != "test" or not agreement.scores_by_id:
            terms.require_rows(table.num_rows, f"The input '{row_type}_data'")
    if not (terms.exact or terms.rows):
        # Whether the step fails on these rows, as on an empty cell, is an answer about them. So it is paid for.
        terms.random("inputs", [tables.ids(t) for t in data.values()], sums=1, rows=agreement.budget_rows)
    if comm.is_guest and classifies and "train" in data:
        require_classes(comm, data["train"])


def require_classes(comm: Communicator, table: pa.Table, expected: int = 2) -> None:
    """At the guest. A class that is absent is refused in the same words as one that is small."""
    if label := tables.marked(table, tables.LABEL):
        counts = table[label].drop_null().value_counts().field("counts").to_numpy()
        comm.terms.require_classes(len(counts))
        comm.terms.require_cells(np.pad(counts, (0, max(expected - len(counts), 0))), "A class")
