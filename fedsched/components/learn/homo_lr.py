"""Logistic regression where every party holds labelled rows with the same columns."""

from functools import partial
from typing import Any

from fedsched import Context, component
from fedsched.components.learn.folds import CrossValidation
from fedsched.components.learn.inputs import INPUTS
from fedsched.components.learn.linear import step
from fedsched.components.learn.linear.horizontal import BATCH_ROWS_MIN, Horizontal
from fedsched.components.learn.linear.optimizers import InitMethod, Method, Penalty
from fedsched.components.learn.linear.settings import AGREED, Settings
from fedsched.components.learn.linear.stopping import EarlyStop
from fedsched.components.learn.validation import Validation
from fedsched.components.parameters import BatchSize, Count, Fraction, NotNegative, Positive, Seed


def _check(parameters: dict[str, Any]) -> None:
    # Rows are shared evenly among the batches, so one may have only half of `batch_size`.
    if 0 <= parameters["batch_size"] < (least := 2 * BATCH_ROWS_MIN):
        raise ValueError(
            f"batch_size must be at least {least}, or -1 for all rows: an update could give away a smaller batch"
        )


@component(
    "homo_lr",
    inputs=INPUTS,
    outputs=["data"],
    roles=["guest", "host", "arbiter"],
    required_roles=["guest"],
    agree=[*AGREED, "aggregate_iters", "fit_intercept"],
    talks=[("guest", "host"), ("guest", "arbiter")],
    sums_over=["guest", "host"],
    check=_check,
)
def homo_lr(
    ctx: Context,
    penalty: Penalty = "L2",
    alpha: NotNegative = 0.01,
    optimizer: Method = "sgd",
    learning_rate: Positive = 0.15,
    decay: NotNegative = 1.0,
    decay_sqrt: bool = True,
    max_iter: Count = 30,
    tol: NotNegative = 1e-4,
    early_stop: EarlyStop = "diff",
    batch_size: BatchSize = -1,
    init_method: InitMethod = "zeros",
    seed: Seed = None,
    fit_intercept: bool = True,
    validation: Validation | None = None,
    cv: CrossValidation | None = None,
    aggregate_iters: Count = 1,
    threshold: Fraction = 0.5,
) -> None:
    """Trains one logistic regression on rows that stay with their parties, and scores rows with it."""
    settings = Settings.among(locals())
    step.run(ctx, "homo_lr", settings, partial(Horizontal, ctx, settings), aligned=False)
