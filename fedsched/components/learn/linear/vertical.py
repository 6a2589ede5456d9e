"""Gradient descent on a quadratic loss, where each party holds some of the columns of the same rows.

A row's residual is d = curvature·Σ Xw − target, summed over the parties. A party's gradient is Xᵀd / rows.
"""

import math
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fedsched import Context, StepError
from fedsched.components import tables
from fedsched.components.communicator import Communicator
from fedsched.components.crypto import spreading
from fedsched.components.learn import labels, scores
from fedsched.components.learn.linear import disclosure, estimates
from fedsched.components.learn.linear.cross_products import Batch, Keys
from fedsched.components.learn.linear.descent import Flags, Outcome, Round
from fedsched.components.learn.linear.model import Model
from fedsched.components.learn.linear.noisy_products import NoisyBatch
from fedsched.components.learn.linear.optimizers import Optimizer, Vector, initial_weights
from fedsched.components.learn.linear.settings import Settings


@dataclass(frozen=True)
class Objective:
    """A quadratic loss: offset + mean(d²) / (2·curvature)."""

    curvature: float
    offset: float
    classifies: bool


# To second order, log(1 + exp(−s·z)) is log 2 − ½ + 2·(z/4 − s/2)², for a label s of ±1.
LOGISTIC = Objective(0.25, math.log(2) - 0.5, classifies=True)
SQUARED = Objective(1.0, 0.0, classifies=False)


class Vertical:
    """Computes the gradient of this party's columns together with its partners, under encryption."""

    def __init__(self, ctx: Context, settings: Settings, objective: Objective, key_length: int) -> None:
        self.comm = Communicator(ctx)
        self._ctx, self._settings, self._objective, self._key_length = ctx, settings, objective, key_length
        self._agreed = disclosure.agree(ctx, self.comm, settings, objective.classifies)
        self._exchanged: Keys | None = None
        self._sets: dict[str, NoisyBatch] = {}  # By row type, for the training or fold that is under way.
        if self.comm.is_guest and not self._agreed.scores_by_id:
            print(
                "A host does not allow `rows`, so the output has simulated rows, and metrics are estimates."
            )
        if settings.validation and settings.validation.patience and not self._agreed.guest_exact:
            print("The guest does not allow `exact`, so `patience` watches the noisy `validate_loss`.")

    def start(self, table: pa.Table, given: Model | None) -> Model:
        comm, settings = self.comm, self._settings
        self._sets.clear()
        has_intercept = comm.is_guest and settings.fit_intercept
        if given:
            done = given.iterations if settings.continue_count else 0
            return replace(given.with_intercept(has_intercept), iterations=done)
        classes = labels.classes_of(table) if comm.is_guest and self._objective.classifies else None
        names = tables.feature_names(table)
        shape = comm.broadcast("score_count", labels.score_count(classes)), len(names) + has_intercept
        return Model(names, initial_weights(settings.init_method, shape, settings.seed), classes)

    def prepare(self, table: pa.Table, model: Model) -> Round:
        # The guest's targets are added as more columns, of which one has the weight −1: its part of d is
        # then a plain product like a host's, and Σd² is the sum of each party's coefficients times its Xᵀd.
        columns = np.column_stack([model.features(table), self._targets(table, model)])
        batches = self._agree_batches(table.num_rows)
        smallest = min(map(len, batches))
        self._ctx.terms.require_rows(smallest, "A batch")
        if self.comm.others and smallest <= columns.shape[1]:
            raise StepError(
                f"A batch has so few rows that the {self._ctx.role} could solve its gradient for its partners' "
                "values in each row. Raise `batch_size` well above its number of columns, or train on more rows."
            )
        prepared: Sequence[Batch | NoisyBatch]
        with self._ctx.span("encrypt rows"):
            if self._agreed.exact:
                spread = spreading.over_cores(self._ctx)
                prepared = [Batch(self.comm, self._keys, columns[rows], spread) for rows in batches]
            elif len(batches) == 1:
                prepared = [self._whole("train", table, model)]
            else:
                prepared = [self._noisy("batch", table.take(rows), model) for rows in batches]
        return partial(self._round, prepared, self._fixed(model))

    def score(self, model: Model, data: Mapping[str, pa.Table]) -> dict[str, pa.Table]:
        score = self._by_id if self._agreed.scores_by_id else self._simulated
        each = {row_type: score(model, row_type, table) for row_type, table in data.items()}
        scored = {row_type: rows for row_type, rows in each.items() if rows is not None}
        validation = self._settings.validation
        if "validate" in data and validation and validation.patience and not self._agreed.guest_exact:
            loss = self._noisy_loss(model, data["validate"])
            if "validate" in scored:
                scored["validate"] = tables.with_marks(scored["validate"], {scores.NOISY_LOSS: repr(loss)})
        return scored

    def _by_id(self, model: Model, row_type: str, table: pa.Table) -> pa.Table | None:
        if not (partials := self.comm.gather("partial_scores", model.margins(table))):
            return None
        return model.scored(table, row_type, np.sum(partials, axis=0), self._settings.threshold)

    def _simulated(self, model: Model, row_type: str, table: pa.Table) -> pa.Table | None:
        if not self.comm.broadcast("labelled", tables.marked(table, tables.LABEL) is not None):
            print(
                f"The {row_type} rows have no label to measure, and their scores need `rows` from each host."
            )
            return None
        hosts = self._whole(row_type, table, model).hosts_part(model.weights)
        return hosts and estimates.simulated_rows(model, table, row_type, hosts, self._settings.threshold)

    def _noisy_loss(self, model: Model, table: pa.Table) -> float:
        batch, curvature = self._whole("validate", table, model), self._objective.curvature
        coefficients = np.column_stack([curvature * model.weights, self._fixed(model)])
        share = (coefficients * batch.correlate(coefficients)).sum(axis=1).mean() / batch.rows
        return self._objective.offset + float(sum(self.comm.gather("loss_share", share))) / (2 * curvature)

    @property
    def _keys(self) -> Keys:
        """All folds use the same, and scoring by id needs none."""
        self._exchanged = self._exchanged or Keys.exchange(self.comm, self._key_length)
        return self._exchanged

    def _targets(self, table: pa.Table, model: Model) -> Vector:
        if not self.comm.is_guest:
            return np.zeros((table.num_rows, 0))
        return labels.targets(table, model.classes) - (0.5 if self._objective.classifies else 0)

    def _fixed(self, model: Model) -> Vector:
        """The targets' coefficients."""
        count = len(model.weights)
        return -np.eye(count) if self.comm.is_guest else np.zeros((count, 0))

    def _whole(self, row_type: str, table: pa.Table, model: Model) -> NoisyBatch:
        if row_type not in self._sets:
            self._sets[row_type] = self._noisy(row_type, table, model)
        return self._sets[row_type]

    def _noisy(self, kind: str, table: pa.Table, model: Model) -> NoisyBatch:
        batch = NoisyBatch(
            self._ctx,
            self.comm,
            self._keys,
            spreading.over_cores(self._ctx),
            tables.ids(table),
            model.features(table)[:, : len(model.names)],
            self._targets(table, model),
            classifies=self._objective.classifies,
            agreed=self._agreed,
            repeats=self._agreed.repeats.get(kind, 0),
        )
        if model.classes:  # Only now that the sums are paid for: a refusal is an answer too.
            disclosure.require_classes(self._ctx.terms, table, len(model.classes))
        return batch

    def _agree_batches(self, rows: int) -> list[NDArray[np.int64]]:
        """Batches of nearly equal size. Each new grouping would reveal more sums, so even a retry keeps them."""
        size, seed = self._settings.batch_size, self._settings.seed
        if size == -1 or size >= rows:
            return [np.arange(rows)]
        if not self._agreed.exact:
            seed = 0  # The same batches in every job cost the budget once.
        random = np.random.default_rng(zlib.crc32(self._ctx.job_id.encode()) if seed is None else seed)
        return np.array_split(
            self.comm.broadcast("row_order", random.permutation(rows)), math.ceil(rows / size)
        )

    def _round(
        self,
        batches: Sequence[Batch | NoisyBatch],
        fixed: Vector,
        weights: Vector,
        active: Flags,
        optimizer: Optimizer,
        iterations: range,
    ) -> Outcome:
        [iteration], curvature = iterations, self._objective.curvature
        before, loss, rows = weights, np.zeros(len(weights)), sum(batch.rows for batch in batches)
        for batch in batches:
            coefficients = np.column_stack([curvature * weights, fixed])
            means = np.zeros_like(coefficients)
            means[active] = batch.correlate(coefficients[active]) / batch.rows
            batch_loss = (coefficients * means).sum(axis=1) / (2 * curvature) + optimizer.penalty_loss(
                weights
            )
            loss += batch_loss * batch.rows / rows
            stepped = optimizer.step(weights, means[:, : weights.shape[1]], iteration)
            weights = np.where(active[:, None], stepped, weights)
        share = np.array([loss * active, ((weights - before) ** 2).sum(axis=1)])
        loss, squared_change = np.sum(self.comm.gather("loss_share", share) or [share], axis=0)
        return Outcome(weights, self._objective.offset + loss, np.sqrt(squared_change))
