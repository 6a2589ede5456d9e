"""Three parties on loopback: a step, a job, many jobs, a message."""

import statistics
from dataclasses import dataclass

from benchmarks.parties import parties, run
from benchmarks.scheduling import timing

VOLLEY = """
import statistics
import time

from fedsched import component

@component("volley")
def volley(ctx, rounds: int = 500):
    if ctx.role == "guest":
        partner, times_s = ("host", ctx.parties["host"][0]), []
        for number in range(rounds):
            began_s = time.perf_counter()
            ctx.send("ball", number, to=partner)
            assert ctx.recv("ball", source=partner) == {partner[1]: number}
            times_s.append(time.perf_counter() - began_s)
        ctx.metric("round_trip_s", statistics.median(times_s))
    elif ctx.party_id == ctx.parties["host"][0]:
        for _ in range(rounds):
            ctx.send("ball", *ctx.recv("ball", source="guest").values(), to="guest")
"""


@dataclass(frozen=True)
class Speed:
    step_s: float
    one_task_step_s: float
    one_step_s: float
    jobs_per_s: float
    message_s: float


def measure():
    with parties(3) as network:
        return Speed(
            step_s=timing.step_s(network),
            one_task_step_s=timing.step_s(list(network)[:2], roles=["host"]),
            one_step_s=timing.job_s(network, 1, repeats=50),
            jobs_per_s=statistics.median(timing.jobs_per_s(network, 200) for _ in range(3)),
            message_s=_message_s(network),
        )


def _message_s(network):
    network.install("volley", VOLLEY)
    party = timing.initiator(network)
    [metric] = party.client.job(run(party, timing.job_of(network, 1, "volley"))).metrics()
    return metric["value"]
