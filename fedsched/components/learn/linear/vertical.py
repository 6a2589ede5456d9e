"""Gradient descent on a quadratic loss, where each party holds some of the columns of the same rows.

A row's residual is d = curvature·Σ Xw − target, summed over the parties. A party's gradient is Xᵀd / rows.
"""

import math
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fedsched import Context, StepError
from fedsched.components import tables
from fedsched.components.communicator import Communicator
from fedsched.components.crypto import spreading
from fedsched.components.learn import labels
from fedsched.components.learn.linear.cross_products import Batch, Keys
from fedsched.components.learn.linear.descent import Flags, Outcome, Round
from fedsched.components.learn.linear.model import Model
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
        self._keys: Keys | None = None  # All folds use the same, and scoring needs none.

    def start(self, table: pa.Table, given: Model | None) -> Model:
        comm, settings = self.comm, self._settings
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
        columns, fixed = model.features(table), np.zeros((len(model.weights), 0))
        if self.comm.is_guest:
            targets = labels.targets(table, model.classes) - (0.5 if self._objective.classifies else 0)
            columns, fixed = np.column_stack([columns, targets]), -np.eye(len(model.weights))
        batches = self._agree_batches(table.num_rows)
        if self.comm.others and min(map(len, batches)) <= columns.shape[1]:
            raise StepError(
                f"A batch has so few rows that the {self._ctx.role} could solve its gradient for its partners' "
                "values in each row. Raise `batch_size` well above its number of columns, or train on more rows."
            )
        self._keys = self._keys or Keys.exchange(self.comm, self._key_length)
        with self._ctx.span("encrypt rows"):
            spread = spreading.over_cores(self._ctx)
            prepared = [Batch(self.comm, self._keys, columns[rows], spread) for rows in batches]
        return partial(self._round, prepared, fixed)

    def score(self, model: Model, data: Mapping[str, pa.Table]) -> dict[str, pa.Table]:
        scored = {}
        for row_type, table in data.items():
            if partials := self.comm.gather("partial_scores", model.margins(table)):
                margins = np.sum(partials, axis=0)
                scored[row_type] = model.scored(table, row_type, margins, self._settings.threshold)
        return scored

    def _agree_batches(self, rows: int) -> list[NDArray[np.int64]]:
        """Batches of nearly equal size. Each new grouping would reveal more sums, so even a retry keeps them."""
        size, seed = self._settings.batch_size, self._settings.seed
        if size == -1 or size >= rows:
            return [np.arange(rows)]
        random = np.random.default_rng(zlib.crc32(self._ctx.job_id.encode()) if seed is None else seed)
        return np.array_split(
            self.comm.broadcast("row_order", random.permutation(rows)), math.ceil(rows / size)
        )

    def _round(
        self,
        batches: list[Batch],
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
