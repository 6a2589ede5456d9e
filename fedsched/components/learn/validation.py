"""Measuring a model while it trains, and stopping once it no longer improves."""

from collections.abc import Iterable, Mapping
from typing import Annotated, Any

import pyarrow as pa
from pydantic import BaseModel, ConfigDict, Field

from fedsched import Context, StepError
from fedsched.components.learn import labels, scores
from fedsched.components.learn.metrics import Name, lower_is_better, measure

_WATCHED = (
    ("binary", ("auc", "ks")),
    ("multi", ("accuracy", "precision", "recall")),
    ("regression", ("root_mean_squared_error", "mean_absolute_error")),
)


class Validation(BaseModel):
    """A learner's parameter `validation`: when to measure the model, and when to stop early."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    # After every so many iterations, or after those listed, which count from 0.
    every: Annotated[int, Field(ge=1)] | list[Annotated[int, Field(ge=0)]] = 1
    patience: Annotated[int, Field(ge=1)] | None = None
    metrics: list[Name] = []
    first_metric_only: bool = False

    def due(self, iteration: int) -> bool:
        return iteration in self.every if isinstance(self.every, list) else (iteration + 1) % self.every == 0

    def require_rows(self, row_types: Iterable[str]) -> None:
        if self.patience and "validate" not in row_types:
            raise StepError("Early stopping needs the input 'validate_data'. Wire it, or unset `patience`.")


class Validator:
    """Follows one training, at the role that has the scores.

    With `patience`, training ends when a watched metric has not improved in that many validations, and the
    model to keep is that of `best_iteration`: the last at which all of them improved.
    """

    def __init__(self, ctx: Context, settings: Validation, prefix: str = "") -> None:
        self._ctx, self._settings, self._prefix = ctx, settings, prefix
        self.best_iteration: int | None = None
        self._best: dict[str, float] = {}
        self._stale: dict[str, int] = {}

    @property
    def memory(self) -> list[Any]:
        """What a checkpoint must hold."""
        return [self.best_iteration, self._best, self._stale]

    @memory.setter
    def memory(self, saved: list[Any]) -> None:
        self.best_iteration, self._best, self._stale = saved

    def record(self, iteration: int, scored: Mapping[str, pa.Table]) -> bool:
        """Reports the metrics of tables from `scored_rows`, by row type. Returns whether to stop."""
        stop = False
        for row_type, rows in scored.items():
            problem, values = labels.problem_type(scores.classes_in(rows)), measure(rows)
            names = list(self._settings.metrics or dict(_WATCHED)[problem])
            if scores.is_simulated(rows) and not self._settings.metrics:
                names = [name for name in names if name in values]
            for name in filter(values.__contains__, names):
                self._ctx.metric(f"{self._prefix}{row_type}_{name}", values[name], iteration=iteration)
            if row_type == "validate" and self._settings.patience:
                watched = names[:1] if self._settings.first_metric_only else names
                if loss := (rows.schema.metadata or {}).get(scores.NOISY_LOSS):
                    # Partners see when training stops, so that must not depend on exact labels.
                    self._ctx.metric(f"{self._prefix}validate_loss", float(loss), iteration=iteration)
                    watched, values = ["squared_error"], {"squared_error": float(loss)}
                stop = self._stalest(iteration, watched, values) >= self._settings.patience
        return stop

    def _stalest(self, iteration: int, watched: list[str], values: Mapping[str, float]) -> int:
        for name in watched:
            if name not in values:
                raise StepError(
                    f"Early stopping watches {name!r}, which the validation rows do not have. "
                    "Choose metrics that suit the label, and rows that have more than one label value."
                )
            value = -values[name] if lower_is_better(name) else values[name]
            if name not in self._best or value > self._best[name]:
                self._best[name], self._stale[name] = value, 0
            else:
                self._stale[name] += 1
        if not any(self._stale.values()):
            self.best_iteration = iteration
        return max(self._stale.values())
