"""Logistic regression where the guest holds the labels and every party some of the features."""

from functools import partial
from typing import Any

from fedsched import Context, KeyLength, component
from fedsched.components.learn.inputs import INPUTS
from fedsched.components.learn.linear import disclosure, step
from fedsched.components.learn.linear.settings import AGREED, Settings, check, takes_settings
from fedsched.components.learn.linear.vertical import LOGISTIC, Vertical


@component(
    "hetero_lr",
    inputs=INPUTS,
    outputs=["data"],
    roles=["guest", "host", "arbiter"],
    required_roles=["guest"],
    agree=[*AGREED, "batch_size", "continue_count", "calibrate"],
    talks=[("guest", "host"), ("guest", "arbiter")],
    check=check,
    reveals=disclosure.REVEALS,
    shows=disclosure.SHOWS,
)
@takes_settings(without=("aggregate_iters",))
def hetero_lr(ctx: Context, key_length: KeyLength = 2048, **given: Any) -> None:
    """Trains a logistic regression on columns that stay with their parties, and scores rows with it."""
    settings = Settings(**given)
    step.run(ctx, "hetero_lr", settings, partial(Vertical, ctx, settings, LOGISTIC, key_length), aligned=True)
