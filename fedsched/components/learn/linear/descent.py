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
from fedsched.components.learn import baseline
from fedsched.components.learn.linear.model import Model
from fedsched.components.learn.linear.optimizers import Method, Optimizer, Vector
from fedsched.components.learn.linear.scaling import Scaling
from fedsched.components.learn.linear.settings import ALPHA, LEARNING_RATE, Settings
from fedsched.components.learn.linear.stopping import Stopping
from fedsched.components.learn.validation import Validator

# Often enough to lose little, and seldom enough that a short training never waits for the disk.
CHECKPOINT_INTERVAL_S = 20.0
_REMEDY = (
    "Leave `optimizer`, `learning_rate` and `standardize` unset, so that none needs tuning. "
    "Or else scale the columns, and lower `learning_rate` or raise `max_iter`."
)

Flags = NDArray[np.bool_]


class Outcome(NamedTuple):
    """One round's new weights. Only the guest needs `loss` and `weight_change`, which have a value for each row of them."""

    weights: Vector
    loss: Vector
    weight_change: Vector
    settled: Flags | bool = True  # False where a small change does not mean that the minimum is near.


# Runs some iterations. Only the rows of the weights that are flagged may change.
Round = Callable[[Vector, Flags, Optimizer, range], Outcome]


class Problem(NamedTuple):
    """A training, in standardized weights. Every party makes each call."""

    weights: Vector  # The first ones.
    run: Round
    model: Callable[[Vector], Model]  # In the columns' own units, and calibrated.
    # From the last weights and each round's loss. Only the guest's result counts.
    losses: Callable[[Vector, list[float]], baseline.Losses]
    units: Scaling | None = None  # Of a training that can go on with fewer parties, whose rows decide them.


class Federation(Protocol):
    """The part of training that depends on how the data is split: by columns (vertical) or by rows (horizontal)."""

    comm: Communicator
    optimizer: Method  # For a job that needs gradient descent and names no method.

    def start(self, table: pa.Table, given: Model | None) -> Model:
        """The model before its first iteration."""

    def prepare(self, table: pa.Table, model: Model, warm: bool) -> Problem:
        """`warm` says that the weights are a given model's. Others are taken as standardized."""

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

    def carry_over(self, before: Scaling, now: Scaling) -> None:
        """Keeps the model after a party is lost, and forgets what was measured with its rows."""
        self.weights = now.standardized(before.restored(self.weights))
        self.best = self.best and (self.best[0], now.standardized(before.restored(self.best[1])))
        self.active, self.loss = np.full(len(self.active), True), np.full(len(self.loss), np.inf)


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

    def fit(self, data: Mapping[str, pa.Table], model: Model, warm: bool) -> tuple[Model, dict[str, Any]]:
        """From the model that `Federation.start` gave: this party's trained one, and how the training went."""
        settings, comm = self._settings, self._comm
        if settings.validation and comm.is_guest:
            settings.validation.require_rows(data)
        if model.iterations >= settings.max_iter:
            print(f"The given model has had {model.iterations} iterations, so `max_iter` leaves it no more.")
            return model, {"converged": False}
        problem = self._federation.prepare(data["train"], model, warm)
        optimizer, state = self._begin(replace(model, weights=problem.weights), problem.units)
        stalled = False
        saved_s = time.monotonic()
        while state.iteration < settings.max_iter and state.active.any():
            iterations = range(state.iteration, settings.max_iter)[: settings.aggregate_iters]
            outcome = problem.run(state.weights, state.active, optimizer, iterations)
            state.iteration, state.weights = iterations.stop, outcome.weights
            stalled, improved = self._validate(problem, state.weights, data, iterations)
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
                self._save(state, optimizer, model, problem.units)
                saved_s = time.monotonic()
            folds = settings.cv.folds if settings.cv else 1
            self._ctx.progress(((self._fold or 0) + state.iteration / settings.max_iter) / folds)

        history: dict[str, Any] = {"converged": not state.active.any()}
        if state.best:
            history["best_iteration"], state.weights = state.best
        losses = problem.losses(state.weights, list(state.losses.values()))
        if comm.is_guest:
            poor_start = warm or settings.init_method != "zeros" or not settings.standardize
            curve = list(state.losses.values())
            if state.best and curve[-1] < curve[0]:
                # Training did not diverge, though early stopping may have kept the weights of an early overshoot.
                losses = losses._replace(first=max(curve))
            baseline.require_better(self._ctx, losses, _REMEDY, poor_start=poor_start)
        if settings.tol and not (history["converged"] or stalled):
            self._ctx.warn(f"Training did not converge in {settings.max_iter} iterations. Raise `max_iter`.")
        return replace(problem.model(state.weights), iterations=state.iteration), history

    def _begin(self, model: Model, units: Scaling | None) -> tuple[Optimizer, _State]:
        settings, count = self._settings, len(model.weights)
        alpha = ALPHA if settings.alpha is None else settings.alpha
        alphas = np.array([alpha] * len(model.names) + [0.0] * model.has_intercept)
        optimizer = Optimizer(
            settings.optimizer or self._federation.optimizer,
            settings.learning_rate or LEARNING_RATE,
            settings.decay,
            settings.decay_sqrt,
            settings.penalty,
            alphas,
        )
        _, saved = self._ctx.resume() or (None, None)
        # If a party was lost, it may have been alone in having a class.
        if saved is None or saved.get("classes", model.classes) != model.classes:
            return optimizer, _State(
                model.iterations, model.weights, np.full(count, True), np.full(count, np.inf)
            )
        state = _State(**saved["state"])
        if units and saved.get("parties", self._ctx.parties) != self._ctx.parties:
            state.carry_over(Scaling(*saved["units"]), units)
        else:
            optimizer.memory = saved["optimizer"]
        if self._validator:
            self._validator.memory = saved["validator"]
        for iteration, loss in state.losses.items():
            self._ctx.metric("loss", loss, iteration=iteration)
        print(f"Going on from the checkpoint after {state.iteration} iterations.")
        return optimizer, state

    def _save(self, state: _State, optimizer: Optimizer, model: Model, units: Scaling | None) -> None:
        if self._comm.is_guest:
            self._stopping.checkpoint_arbiter(state.iteration)
        memory = {"optimizer": optimizer.memory, "validator": self._validator and self._validator.memory}
        basis = {"classes": model.classes, "parties": self._ctx.parties}
        scales = units and [units.centres, units.scales]
        self._ctx.checkpoint(state.iteration, {"state": vars(state), "units": scales, **memory, **basis})

    def _still_active(self, state: _State, outcome: Outcome) -> Flags:
        previous, state.loss = state.loss, np.where(state.active, outcome.loss, state.loss)
        iteration = state.iteration - 1
        state.losses[iteration] = float(state.loss.mean())
        self._ctx.metric(f"{self._prefix}loss", state.losses[iteration], iteration=iteration)
        converged = self._stopping.converged(state.loss, previous, outcome.weight_change)
        return state.active & ~(converged & outcome.settled)

    def _validate(
        self, problem: Problem, weights: Vector, data: Mapping[str, pa.Table], iterations: range
    ) -> tuple[bool, bool]:
        """Whether the model has stopped improving, and whether it is now at its best."""
        validation, last = self._settings.validation, iterations[-1]
        if not (validation and self._validator and any(map(validation.due, iterations))):
            return False, False
        watched = {row_type: table for row_type, table in data.items() if row_type != "test"}
        stalled = self._validator.record(last, self._federation.score(problem.model(weights), watched))
        return stalled, self._validator.best_iteration == last
