"""Drops features at every party: by name, by their own statistics, or by their rank among all parties' features."""

import json
import math
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np
import pyarrow as pa

from fedsched import Context, Reveal, StepError, component
from fedsched.components import tables
from fedsched.components.communicator import GUEST, Communicator
from fedsched.components.features import positions
from fedsched.components.features.binning import levels
from fedsched.components.features.binning.noise import Noise
from fedsched.components.features.positions import Column
from fedsched.components.features.selection.filters import FEDERATED_METRICS, Filter
from fedsched.components.features.selection.measures import Measures
from fedsched.components.learn import inputs

NAME = "hetero_feature_selection"


@component(
    NAME,
    inputs=["data", "isometric_model", "model"],
    outputs=["data"],
    roles=["guest", "host"],
    required_inputs=["data"],
    required_roles=["guest"],
    talks=[("guest", "host")],
    reveals={
        "guest": Reveal(
            "aggregates",
            "which of your columns pass the filters, by position",
            of=("host",),
            predicting=False,
        ),
        "host": Reveal(
            "aggregates",
            "which of its own columns say enough about your label to pass the filters",
            of=("guest",),
            predicting=False,
        ),
    },
    shows=(),  # Every key of the summary holds columns' names.
)
def hetero_feature_selection(
    ctx: Context,
    *,
    filters: list[Filter] = [],  # noqa: B006 (never changed)
    columns: list[Column] | None = None,
    skip_absent: bool = False,
) -> None:
    """Keeps the features that pass every filter, in turn."""
    table = tables.table_input(ctx, "data")
    if (model := inputs.given_model(ctx, NAME)) is None:
        selection = _Selection(ctx, table, skip_absent)
        model = {"learner": NAME, "version": 1, **selection.run(filters, columns)}
        ctx.summary({key: model[key] for key in ("kept", "dropped", "filters")})
    tables.require_columns(table, model["kept"], "The selection was made on a table that had it.")
    dropped = set(tables.feature_names(table)).difference(model["kept"])
    result = table.select([name for name in table.column_names if name not in dropped])
    marks = {positions.POSITIONS: json.dumps(positions.first_positions(table))}
    ctx.output("data", tables.with_marks(result, marks))
    if not ctx.predicting:
        ctx.save_model(model)


class _Selection:
    """Applies a step's filters to this party's features, one after another."""

    def __init__(self, ctx: Context, table: pa.Table, skip_absent: bool) -> None:
        self._comm, self._table, self._skip_absent = Communicator(ctx), table, skip_absent
        self._aliases = positions.aliases(table, ctx.role, ctx.party_id)
        # Later steps show how many columns are left, also to partners that do not run this one.
        self._terms = ctx.terms
        self._measures = Measures(ctx.inputs("isometric_model").values(), ctx.terms, table.num_rows)

    def run(self, filters: list[Filter], columns: list[Column] | None) -> dict[str, Any]:
        shared = [rule.metric for rule in filters if rule.federated]
        if (at_guest := self._comm.broadcast("filters", shared)) != shared:
            raise StepError(
                f"The guest filters all parties by {at_guest}, but this host by {shared}. "
                "Give both the same filters on iv and feature_importance."
            )
        self._terms.require_rows(self._table.num_rows, "The table to select from")
        left = candidates = self._named(columns)
        reports, last = [], len(candidates) == len(self._aliases)
        for rule in filters:
            passed, report = self._apply(rule, left, last)
            if last and rule.name != "manual":
                passed = passed or left[:1]
            still = set(passed)
            reports.append({"filter": rule.name, "dropped": [n for n in left if n not in still]} | report)
            left = passed
        dropped = set(candidates).difference(left)
        return {
            "kept": [name for name in self._aliases if name not in dropped],
            "dropped": [name for name in candidates if name in dropped],
            "filters": reports,
        }

    def _named(self, columns: list[Column] | None) -> list[str]:
        positions.charge_for_asking(self._terms, self._table, columns or [], self._skip_absent)
        real: dict[Column, Column] = {a: name for name, a in self._aliases.items() if a not in self._aliases}
        meant = None if columns is None else [real.get(column, column) for column in columns]
        return positions.named(self._table, meant, self._skip_absent)

    def _apply(self, rule: Filter, names: list[str], last: bool) -> tuple[list[str], dict[str, Any]]:
        """The candidates that pass, and the values that they were judged by. `last`: the party has no other feature."""
        comm = self._comm
        if rule.max_share is not None:
            most = math.ceil(rule.max_share * self._table.num_rows)
            return [name for name in names if self._commonest(name) <= most], {}
        if rule.metric is None:
            listed = set(self._named(rule.drop if rule.keep is None else rule.keep))
            return [name for name in names if (name in listed) == (rule.keep is not None)], {}
        if not comm.is_guest and rule.metric in FEDERATED_METRICS:
            if rule.local_only:
                return names, {}
            comm.send("candidates", self._measures.offer(rule, names, self._aliases), GUEST)
            comm.send("last", last, GUEST)
            return list(compress(names, comm.recv("passed", GUEST))), {}

        hosts = comm.hosts if rule.federated else []
        values, labels = [self._measures.own(rule, names)], [names]
        for host in hosts:
            offer = comm.recv("candidates", host)
            values.append(self._measures.offered(rule, comm.seats[host][1], offer))
            labels.append(list(offer))
        passed = rule.passes(values, [last, *(comm.recv("last", host) for host in hosts)])
        report: dict[str, Any] = {"values": {}}
        for own, numbers in zip(labels, values, strict=True):
            report["values"] |= zip(own, numbers.tolist(), strict=True)
        for host in hosts:
            comm.send("passed", passed[host], host)
            report.setdefault("dropped_at_hosts", []).extend(compress(labels[host], ~passed[host]))
        return list(compress(names, passed[0])), report

    def _commonest(self, name: str) -> int:
        """How many rows share the column's commonest value, where missing counts as a value. With noise."""
        added = self._noise_by_column[name]
        values = levels.numbers(self._table, name, levels.of(self._table, name))
        return added + int(np.unique(values, return_counts=True)[1].max(initial=0))

    @cached_property
    def _noise_by_column(self) -> dict[str, int]:
        noise = Noise.charge(self._terms, "max_share", self._table, sums=1, rows=self._table.num_rows)
        return dict(zip(self._aliases, noise.draw(len(self._aliases)).tolist(), strict=True))
