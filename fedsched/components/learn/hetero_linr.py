"""Linear regression where the guest holds the labels and every party some of the features."""

from functools import partial

from fedsched import Context, KeyLength, component
from fedsched.components.learn.folds import CrossValidation
from fedsched.components.learn.inputs import INPUTS
from fedsched.components.learn.linear import disclosure, step
from fedsched.components.learn.linear.optimizers import InitMethod, Method, Penalty
from fedsched.components.learn.linear.settings import AGREED, Settings, check
from fedsched.components.learn.linear.stopping import EarlyStop
from fedsched.components.learn.linear.vertical import SQUARED, Vertical
from fedsched.components.learn.validation import Validation
from fedsched.components.parameters import BatchSize, Count, NotNegative, Positive, Seed


@component(
    "hetero_linr",
    inputs=INPUTS,
    outputs=["data"],
    roles=["guest", "host", "arbiter"],
    required_roles=["guest"],
    agree=[*AGREED, "batch_size", "continue_count"],
    talks=[("guest", "host"), ("guest", "arbiter")],
    check=check,
    reveals=disclosure.REVEALS,
    shows=disclosure.SHOWS,
)
def hetero_linr(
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
    continue_count: bool = False,
    key_length: KeyLength = 2048,
) -> None:
    """Trains a linear regression on columns that stay with their parties, and scores rows with it."""
    settings = Settings.among(locals())
    step.run(
        ctx, "hetero_linr", settings, partial(Vertical, ctx, settings, SQUARED, key_length), aligned=True
    )
