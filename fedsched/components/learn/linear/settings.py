"""The parameters that all linear models have."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

from fedsched.components.learn.folds import CrossValidation
from fedsched.components.learn.linear.optimizers import InitMethod, Method, Penalty
from fedsched.components.learn.linear.stopping import EarlyStop
from fedsched.components.learn.validation import Validation

AGREED = (
    *("penalty", "alpha", "optimizer", "learning_rate", "decay", "decay_sqrt"),
    *("max_iter", "tol", "early_stop", "validation", "cv"),
)


@dataclass(frozen=True)
class Settings:
    """A linear model's parameters, as one value."""

    penalty: Penalty
    alpha: float
    optimizer: Method
    learning_rate: float
    decay: float
    decay_sqrt: bool
    max_iter: int
    tol: float
    early_stop: EarlyStop
    batch_size: int
    init_method: InitMethod
    seed: int | None
    fit_intercept: bool
    validation: Validation | None
    cv: CrossValidation | None
    # Only some of the models have these.
    threshold: float = 0.5
    continue_count: bool = False
    aggregate_iters: int = 1

    @classmethod
    def among(cls, arguments: Mapping[str, Any]) -> "Settings":
        return cls(**{field.name: arguments[field.name] for field in fields(cls) if field.name in arguments})


def check(parameters: dict[str, Any]) -> None:
    if parameters["batch_size"] == 0:
        raise ValueError("batch_size must be a number of rows, or -1 for all of them")
