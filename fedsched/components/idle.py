"""Steps that do no work, for trying out a network and measuring the scheduler."""

import time
from typing import Annotated

from pydantic import Field

from fedsched import Context, component


@component("noop", talks=(), reveals={}, shows=())
def noop(ctx: Context) -> None:
    """Does nothing."""


@component("sleep", talks=(), reveals={}, shows=())
def sleep(ctx: Context, seconds: Annotated[float, Field(ge=0, allow_inf_nan=False)] = 1) -> None:
    """Waits for `seconds`."""
    time.sleep(seconds)
