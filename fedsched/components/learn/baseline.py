"""Fails a training whose model fits its own rows worse than a constant does."""

from typing import NamedTuple

from fedsched import Context, StepError

# A model that has found nothing may end a little above the constant.
TOLERANCE = 0.1
# So many times the constant's loss is no longer a poor start that a short training has yet to make up for.
HOPELESS = 100


class Losses(NamedTuple):
    """The loss on the training rows of the model, of the model it started from, and of the best constant."""

    final: float
    first: float
    constant: float
    noise: float = 0.0  # The most that noise is likely to have added to `final`.


def require_better(ctx: Context, losses: Losses, remedy: str, *, poor_start: bool) -> None:
    """With `poor_start`, the job chose a start that is worse than a constant, and may stop short of one.

    Partners see the failure, so the losses must be ones that they may learn.
    """
    final = losses.final - losses.noise - TOLERANCE * abs(losses.constant)
    if final <= losses.constant:
        return
    print(
        f"The loss went from {losses.first:.6g} to {losses.final:.6g}. A constant's is {losses.constant:.6g}."
    )
    if not (poor_start and final <= min(losses.first, HOPELESS * abs(losses.constant))):
        raise StepError(
            f"Training diverged or stopped too soon: the model is worse than a constant. {remedy}"
        )
    ctx.warn(f"Training stopped while the model was still worse than a constant. Do not use it. {remedy}")
