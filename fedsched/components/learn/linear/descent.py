"""The loop that trains a linear model, however its data is split: convergence, validation and checkpoints."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Protocol

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fedsched import Context
from fedsched.components.communicator import Communicator
from fedsched.components.learn.linear.model import Model
from fedsched.components.learn.linear.optimizers import Optimizer, Vector
from fedsched.components.learn.linear.settings import Settings
from fedsched.components.learn.linear.stopping import Stopping
from fedsched.components.learn.validation import Validator

# Often enough to lose little, and seldom enough that a short training never waits for the disk.
CHECKPOINT_INTERVAL_S = 20.0

Flags = NDArray[np.bool_]


class Outcome(NamedTuple):
    """One round's new weights. Only the guest needs `loss` and `weight_change`, which have a value for each row of them."""

    weights: Vector
    loss: Vector
    weight_change: Vector


# Runs some iterations. Only the rows of the weights that are flagged may change.
Round = Callable[[Vector, Flags, Optimizer, range], Outcome]


class Federation(Protocol):
    """The part of training that depends on how the data is split: by columns (vertical) or by rows (horizontal)."""

    comm: Communicator

    def start(self, table: pa.Table, given: Model | None) -> Model:
        """The model before its first iteration."""

    def prepare(self, table: pa.Table, model: Model) -> Round: ...

    def score(self, model: Model, data: Mapping[str, pa.Table]) -> dict[str, pa.Table]:
        """The scored rows by type, or nothing at a role that does not get them."""


@dataclass
class _State:
    """A training's progress. A checkpoint holds this, and the optimizer's and the validator's state."""

    iteration: int
    weights: Vector
    active: Flags  # A class's model stops changing once it has converged.
    loss: Vector
    losses: dict[int, float] = field(default_factory=dict)
    best: tuple[int, Vector] | None = None


class Descent:
    """Runs gradient descent once. Cross-validation makes one of these for each fold."""

    def __init__(
        self, ctx: Context, settings: Settings, federation: Federation, fold: int | None = None
    ) -> None:
        self._ctx, self._settings, self._federation, self._fold = ctx, settings, federation, fold
        self._comm = federation.comm
        self._prefix = "" if fold is None else f"fold_{fold}_"
        self._stopping = Stopping(ctx, settings.early_stop, settings.tol)
        self._validator = settings.validation and Validator(ctx, settings.validation, self._prefix)

    def fit(self, data: Mapping[str, pa.Table], given: Model | None) -> tuple[Model, dict[str, Any]]:
        """Returns this party's model, and how the training went."""
        settings, comm = self._settings, self._comm
        if settings.validation and comm.is_guest:
            settings.validation.require_rows(data)
        model = self._federation.start(data["train"], given)
        if model.iterations >= settings.max_iter:
            print(f"The given model has had {model.iterations} iterations, so `max_iter` leaves it no more.")
            return model, {"converged": False}
        optimizer, state = self._begin(model)
        run_round = self._federation.prepare(data["train"], model)
        saved_s = time.monotonic()
        while state.iteration < settings.max_iter and state.active.any():
            iterations = range(state.iteration, settings.max_iter)[: settings.aggregate_iters]
            outcome = run_round(state.weights, state.active, optimizer, iterations)
            state.iteration, state.weights = iterations.stop, outcome.weights
            stalled, improved = self._validate(replace(model, weights=state.weights), data, iterations)
            decision = None
            if comm.is_guest:
                save = self._fold is None and time.monotonic() - saved_s >= CHECKPOINT_INTERVAL_S
                decision = [self._still_active(state, outcome), stalled, improved, save]
            state.active, stalled, improved, save = comm.broadcast("verdict", decision)
            if improved:
                state.best = iterations[-1], state.weights
            if stalled:
                break
            if save:
                self._save(state, optimizer)
                saved_s = time.monotonic()
            folds = settings.cv.folds if settings.cv else 1
            self._ctx.progress(((self._fold or 0) + state.iteration / settings.max_iter) / folds)

        history: dict[str, Any] = {"converged": not state.active.any()}
        if state.best:
            history["best_iteration"], state.weights = state.best
        return replace(model, weights=state.weights, iterations=state.iteration), history

    def _begin(self, model: Model) -> tuple[Optimizer, _State]:
        settings, count = self._settings, len(model.weights)
        alphas = np.array([settings.alpha] * len(model.names) + [0.0] * model.has_intercept)
        optimizer = Optimizer(
            settings.optimizer,
            settings.learning_rate,
            settings.decay,
            settings.decay_sqrt,
            settings.penalty,
            alphas,
        )
        if (checkpoint := self._ctx.resume()) is None:
            return optimizer, _State(
                model.iterations, model.weights, np.full(count, True), np.full(count, np.inf)
            )
        _, saved = checkpoint
        optimizer.memory, state = saved["optimizer"], _State(**saved["state"])
        if self._validator:
            self._validator.memory = saved["validator"]
        for iteration, loss in state.losses.items():
            self._ctx.metric("loss", loss, iteration=iteration)
        print(f"Going on from the checkpoint after {state.iteration} iterations.")
        return optimizer, state

    def _save(self, state: _State, optimizer: Optimizer) -> None:
        if self._comm.is_guest:
            self._stopping.checkpoint_arbiter(state.iteration)
        memory = {"optimizer": optimizer.memory, "validator": self._validator and self._validator.memory}
        self._ctx.checkpoint(state.iteration, {"state": vars(state), **memory})

    def _still_active(self, state: _State, outcome: Outcome) -> Flags:
        previous, state.loss = state.loss, np.where(state.active, outcome.loss, state.loss)
        iteration = state.iteration - 1
        state.losses[iteration] = float(state.loss.mean())
        self._ctx.metric(f"{self._prefix}loss", state.losses[iteration], iteration=iteration)
        return state.active & ~self._stopping.converged(state.loss, previous, outcome.weight_change)

    def _validate(self, model: Model, data: Mapping[str, pa.Table], iterations: range) -> tuple[bool, bool]:
        """Whether the model has stopped improving, and whether it is now at its best."""
        validation, last = self._settings.validation, iterations[-1]
        if not (validation and self._validator and any(map(validation.due, iterations))):
            return False, False
        watched = {row_type: table for row_type, table in data.items() if row_type != "test"}
        stalled = self._validator.record(last, self._federation.score(model, watched))
        return stalled, self._validator.best_iteration == last
