"""Federated averaging for logistic regression, where each party holds other rows with the same columns."""

import math
from collections.abc import Mapping, Sequence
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
from fedsched.components.learn.linear.gradient_noise import GradientNoise
from fedsched.components.learn.linear.model import Model
from fedsched.components.learn.linear.optimizers import Optimizer, Vector, initial_weights
from fedsched.components.learn.linear.settings import Settings

# One row's gradient is that row times a number, and a penalty can make an update forget all but its last batch.
BATCH_ROWS_MIN = 5
DEFAULT_CLASSES = (0, 1)


def anyone_adds_noise(ctx: Context) -> bool:
    """Tells every task of the step, the arbiter's too, whether any party's updates will be noisy."""
    if ctx.role == "arbiter":
        return any(ctx.recv("noisy", source="guest").values())
    comm = Communicator(ctx)
    noisy = bool(comm.broadcast("noisy", any(comm.gather("noisy", not ctx.terms.exact))))
    if comm.is_guest and ctx.parties.get("arbiter"):
        ctx.send("noisy", noisy, to="arbiter")
    return noisy


class Horizontal:
    """Trains on this party's own rows, and averages the weights with the others' by secure aggregation.

    The other parties together can work out this party's update, so it must be safe alone. It follows the terms with
    all of the job's partners, since a model can be wired to another step and sent from there.
    """

    def __init__(
        self, ctx: Context, settings: Settings, classes: Sequence[Label] | None, noisy: bool
    ) -> None:
        self.comm, self._ctx = Communicator(ctx), ctx
        self._settings, self._terms, self._classes, self._noisy = settings, ctx.terms, classes, noisy

    def start(self, table: pa.Table, given: Model | None) -> Model:
        """Everyone starts from the guest's model."""
        comm, settings = self.comm, self._settings
        self._require_terms(table, given)
        all_labels = comm.gather("label_values", [] if given else sorted(self._own_classes(table)))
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

    def _require_terms(self, table: pa.Table, given: Model | None) -> None:
        """The checks that come before anything is sent, and that no cell of the chosen rows decides."""
        terms, validation = self._terms, self._settings.validation
        terms.require_rows(table.num_rows, "A party's training set")
        terms.require_rows(table.num_rows // self._batch_count(table.num_rows), "A batch")
        if tables.NAMED_BY_CELLS in (table.schema.metadata or {}):
            terms.require("rows", "tags that data_transform's `columns` does not list")
        if (
            self.comm.is_guest
            and given
            and not {*(given.classes or ())} <= {*(self._classes or DEFAULT_CLASSES)}
        ):
            terms.require("rows", "classes of the given model that `classes` does not list")
        if self.comm.is_guest and validation and validation.patience:
            terms.require("exact", "whether each iteration improves on the validation rows (`patience`)")

    def _own_classes(self, table: pa.Table) -> Sequence[Label]:
        """Those that the job lists. Only with `rows` are they read from the label column, which may be any column."""
        if self._classes or not self._terms.rows:
            return self._classes or DEFAULT_CLASSES
        values: list[Label] = table[labels.name_of(table)].unique().to_pylist()
        if len(values) > 1:
            labels.checked_classes(values)  # A regression's labels must not leave by mistake.
        self._require_class_floors(table)
        return values

    def _require_class_floors(self, table: pa.Table) -> None:
        counts = table[labels.name_of(table)].combine_chunks().value_counts().field("counts").to_numpy()
        self._terms.require_classes(len(counts))
        sizes = [*counts, *(table.num_rows - counts)]
        labels.require_class_floor(self._terms, table, sizes, "a class, or the rest beside it,")

    def prepare(self, table: pa.Table, model: Model) -> Round:
        if self.comm.others and table.num_rows < BATCH_ROWS_MIN:
            raise StepError(
                f"This party has under {BATCH_ROWS_MIN} rows to train on, which its update could give away. "
                "Give it more, or take it out of the job."
            )
        classes, label, settings = model.classes or [], table[labels.name_of(table)], self._settings
        self._terms.require_classes(len(classes))
        features, seed, noise = model.features(table), settings.seed, None
        if self._noisy:
            # Each party's fingerprint stands for all that decides its updates, so its batches must follow from it.
            inputs = tables.ids(table), features, label, vars(model), vars(settings), self._terms.exact
            own = self._terms.fingerprint(*inputs)
            seed = int.from_bytes(own) if seed is None else seed
            everyone = sorted((self.comm.all_gather("fingerprint", own) | {self.comm.rank: own}).items())
            if not self._terms.exact:
                sums = len(model.weights) * self._batch_count(len(features))
                noise = GradientNoise(self._ctx, everyone, sums, len(features), settings.max_iter)
        # These failures depend on the labels of rows that a partner may have chosen, so they follow the charge.
        if not {*label.unique().to_pylist()} <= {*classes}:
            print(
                f"The model's classes are {classes}, and the labels include {label.unique()[:20].to_pylist()}."
            )
            raise StepError(
                "The label has a value that is not among the model's classes. List them all in `classes`, and give "
                "no `model` that has others. Without `classes` they are 0 and 1, unless the party allows `rows`."
            )
        self._require_class_floors(table)
        key = X25519PrivateKey.generate()
        others = self.comm.all_gather("public_key", key.public_key().public_bytes_raw())
        masks = masking.Masks(key, self.comm.rank, others)
        return partial(self._round, masks, noise, seed, features, labels.targets(table, model.classes))

    def score(self, model: Model, data: Mapping[str, pa.Table]) -> dict[str, pa.Table]:
        terms, settings = self._terms, self._settings
        held_out = [t for kind, t in data.items() if kind != "train" and tables.marked(t, tables.LABEL)]
        if held_out and not (terms.exact or terms.rows or (settings.cv and "train" in data)):
            # Whether measuring them fails, here or in a later step, is an answer about rows that a partner chose.
            rows = max(terms.min_rows, *(table.num_rows for table in data.values()))
            terms.random("scored", list(map(tables.ids, held_out)), settings.threshold, sums=1, rows=rows)
        return {
            row_type: model.scored(table, row_type, model.margins(table), self._settings.threshold)
            for row_type, table in data.items()
        }

    def _round(
        self,
        masks: masking.Masks,
        noise: GradientNoise | None,
        seed: int | None,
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
            for number, batch in enumerate(self._batches(rows, seed, iteration)):
                x, y = features[batch], targets[batch]
                margins = x @ weights.T
                errors, losses = scores.sigmoid(margins) - y, np.logaddexp(0, margins) - y * margins
                if noise:
                    gradient, summed_loss = noise.sums(x, errors, losses, weights, (iteration, number))
                else:
                    gradient, summed_loss = errors.T @ x, losses.sum(axis=0)
                loss += summed_loss + len(x) * optimizer.penalty_loss(weights)
                weights = optimizer.step(weights, gradient / len(x), iteration)
        own = np.column_stack([rows * weights, loss, np.full(len(weights), rows)])
        total = self._sum(masks, own * active[:, None])[active]
        weights, loss = before.copy(), np.zeros(len(weights))
        weights[active], loss[active] = total[:, :-2] / total[:, -1:], total[:, -2] / total[:, -1]
        return Outcome(weights, loss, np.linalg.norm(weights - before, axis=1))

    def _batch_count(self, rows: int) -> int:
        return 1 if self._settings.batch_size == -1 else max(math.ceil(rows / self._settings.batch_size), 1)

    def _batches(self, rows: int, seed: int | None, iteration: int) -> list[Any]:
        if (count := self._batch_count(rows)) == 1:
            return [slice(None)]
        random = np.random.default_rng(None if seed is None else [seed, self.comm.rank, iteration])
        return list(np.array_split(random.permutation(rows), count))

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
