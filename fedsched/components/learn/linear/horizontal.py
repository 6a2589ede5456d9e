"""Federated averaging for logistic regression, where each party holds other rows with the same columns."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from fedsched import Context, StepError
from fedsched.components import tables
from fedsched.components.communicator import Communicator
from fedsched.components.crypto import masking
from fedsched.components.learn import labels, scores
from fedsched.components.learn.labels import Label
from fedsched.components.learn.linear.descent import Flags, Outcome, Round
from fedsched.components.learn.linear.model import Model
from fedsched.components.learn.linear.optimizers import Optimizer, Vector, initial_weights
from fedsched.components.learn.linear.settings import Settings

# One row's gradient is that row times a number, and a penalty can make an update forget all but its last batch.
BATCH_ROWS_MIN = 5


class Horizontal:
    """Trains on this party's own rows, and averages the weights with the others' by secure aggregation."""

    def __init__(self, ctx: Context, settings: Settings) -> None:
        self.comm = Communicator(ctx)
        self._settings = settings

    def start(self, table: pa.Table, given: Model | None) -> Model:
        """Everyone starts from the guest's model."""
        comm, settings = self.comm, self._settings
        own_labels = [] if given else table[labels.name_of(table)].unique().to_pylist()
        if len(own_labels) > 1:
            labels.checked_classes(own_labels)  # A regression's labels must not leave by mistake.
        all_labels = comm.gather("label_values", sorted(own_labels))
        if comm.is_guest and not given:
            classes, names = _united(all_labels), tables.feature_names(table)
            shape = labels.score_count(classes), len(names) + settings.fit_intercept
            weights = initial_weights(settings.init_method, shape, settings.seed)
            given = Model(names, weights, classes)
        first = given and replace(given.with_intercept(settings.fit_intercept), iterations=0)
        model = Model(**comm.broadcast("first_model", first and vars(first)))
        tables.require_columns(table, model.names, "All parties need the columns of the guest's model.")
        if unused := [name for name in tables.feature_names(table) if name not in model.names]:
            print(f"The guest's model has no weights for the columns {unused}, so they are left out.")
        return model

    def prepare(self, table: pa.Table, model: Model) -> Round:
        if self.comm.others and table.num_rows < BATCH_ROWS_MIN:
            raise StepError(
                f"This party has under {BATCH_ROWS_MIN} rows to train on, which its update could give away. "
                "Give it more, or take it out of the job."
            )
        key = X25519PrivateKey.generate()
        others = self.comm.all_gather("public_key", key.public_key().public_bytes_raw())
        masks = masking.Masks(key, self.comm.rank, others)
        return partial(self._round, masks, model.features(table), labels.targets(table, model.classes))

    def score(self, model: Model, data: Mapping[str, pa.Table]) -> dict[str, pa.Table]:
        return {
            row_type: model.scored(table, row_type, model.margins(table), self._settings.threshold)
            for row_type, table in data.items()
        }

    def _round(
        self,
        masks: masking.Masks,
        features: Vector,
        targets: Vector,
        weights: Vector,
        active: Flags,
        optimizer: Optimizer,
        iterations: range,
    ) -> Outcome:
        before, rows = weights, len(features)
        for iteration in iterations:
            loss = np.zeros(len(weights))
            for batch in self._batches(rows, iteration):
                x, y = features[batch], targets[batch]
                margins = x @ weights.T
                mean_loss = np.mean(np.logaddexp(0, margins) - y * margins, axis=0)
                loss += len(x) * (mean_loss + optimizer.penalty_loss(weights))
                weights = optimizer.step(weights, (scores.sigmoid(margins) - y).T @ x / len(x), iteration)
        own = np.column_stack([rows * weights, loss, np.full(len(weights), rows)])
        total = self._sum(masks, own * active[:, None])[active]
        weights, loss = before.copy(), np.zeros(len(weights))
        weights[active], loss[active] = total[:, :-2] / total[:, -1:], total[:, -2] / total[:, -1]
        return Outcome(weights, loss, np.linalg.norm(weights - before, axis=1))

    def _batches(self, rows: int, iteration: int) -> list[Any]:
        size, seed = self._settings.batch_size, self._settings.seed
        if size == -1 or size >= rows:
            return [slice(None)]
        random = np.random.default_rng(None if seed is None else [seed, self.comm.rank, iteration])
        return list(np.array_split(random.permutation(rows), math.ceil(rows / size)))

    def _sum(self, masks: masking.Masks, values: Vector) -> Vector:
        """The sum over all seats. The guest adds up their masked values, and the masks cancel."""
        try:
            masked = masks.hide(values.ravel())
        except OverflowError:
            raise StepError("Training diverged. Lower `learning_rate`, or scale the features.") from None
        parts = self.comm.gather("masked_update", masked)
        total: Vector = self.comm.broadcast("sum", masking.add_up(parts) if parts else None)
        return total.reshape(values.shape)


def _united(by_rank: list[list[Label]]) -> list[Label]:
    values = list(dict.fromkeys(value for own in by_rank for value in own))
    if len({isinstance(value, str) for value in values}) > 1:
        raise StepError(
            "Some parties' labels are text and others' are numbers. Set one `label_type` in data_transform."
        )
    return labels.checked_classes(values)
