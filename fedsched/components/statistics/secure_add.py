"""A sum by additive secret sharing: the smallest job that shows that parties can exchange messages."""

import os
from typing import Annotated

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from fedsched import Context, Reveal, StepError, component
from fedsched.components.communicator import Communicator


@component(
    "secure_add",
    roles=["guest", "host"],
    required_roles=["guest"],
    agree=["count"],
    talks=[("guest", "host")],
    reveals={"guest": Reveal("aggregates", "a sum of ones that comes from no table", of=("host",))},
    shows=["secure_sum"],
)
def secure_add(ctx: Context, count: Annotated[int, Field(ge=1, le=10_000_000)] = 1000) -> None:
    """Adds up `count` ones from each party by secret sharing, and checks the sum at the guest."""
    comm = Communicator(ctx)
    held = np.ones(count, np.uint64)  # Arrays of this type add modulo 2⁶⁴.
    for neighbour in comm.neighbours:
        share = _random(count)
        comm.send("share", share, neighbour)
        held -= share
    for neighbour in comm.neighbours:
        held += comm.recv("share", neighbour)
    parts = comm.gather("sum", int(held.sum()))
    if comm.is_guest:
        total, expected = sum(parts) % 2**64, count * len(parts)
        if total != expected:
            raise StepError(f"The secure sum is {total}, not {expected}. Compare the parties' versions.")
        print(f"The secure sum is {total}.")
        ctx.metric("secure_sum", total)
        ctx.summary({"secure_sum": total})


def _random(count: int) -> NDArray[np.uint64]:
    return np.frombuffer(os.urandom(8 * count), np.uint64)
