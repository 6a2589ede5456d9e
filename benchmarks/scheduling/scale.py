"""How costs grow with steps, parties and waiting jobs, and what a party keeps after many jobs."""

import statistics
import time
from dataclasses import dataclass

from benchmarks.parties import cpu_s, parties, processes
from benchmarks.report import Figure
from benchmarks.scheduling import timing

IDLE_S = 30


def steps():
    """Ten short jobs lie around the long one, so that a change in the machine's pace falls on both."""
    with parties(3) as network:
        lengths = [1, *[100] * 5, 1000, *[100] * 5]
        _, *times_s = timing.times_s(network, [timing.job_of(network, length) for length in lengths])
    many_s, few_s = times_s.pop(5), statistics.mean(times_s)
    yield Figure(f"1,000 steps against 100: {many_s:.1f} s against {few_s:.2f}", many_s / few_s, "×", 10)


def members():
    with parties(2) as few, parties(20) as many:
        few_s, many_s = timing.steps_in_turns_s(few, many)
    name = f"A step with 20 parties against 2: {many_s * 1e3:.0f} ms against {few_s * 1e3:.1f}"
    yield Figure(name, many_s / few_s, "×", 10)


def queue():
    """The same 11,000 jobs show both what a long line costs and whether anything is left behind."""
    with parties(3) as network:
        timing.job_s(network, 1, repeats=1)
        yield from _idle("A fresh idle party", network)
        few_s, before = _line_s(network, 1_000), _Holdings.of(network)
        many_s, after = _line_s(network, 10_000), _Holdings.of(network)
        name = f"10,000 waiting jobs against 1,000: {many_s:.0f} s against {few_s:.1f}"
        yield Figure(name, many_s / few_s, "×", 10)
        yield from _idle("An idle party after 11,000 jobs", network)
    for what, unit, slack in (("memory", "MB", 10), ("threads", "", 2), ("descriptors", "", 4)):
        old, new = getattr(before, what), getattr(after, what)
        yield Figure(f"Growth of {what} over 10,000 jobs, from {old:.0f}", new - old, unit, slack)


def _line_s(network, count):
    """The time to queue that many jobs behind one that holds every core, and then to run them all."""
    party = timing.initiator(network)
    blocker = timing.job_of(network, 1, "sleep", cores=party.get("/status")["cores"]["total"])
    with party.client as client:
        held = client.submit(blocker, assignments=["s0.seconds=86400"])
        party.until(held.job_id, lambda job: job["status"] == "running")
        began_s = time.perf_counter()
        jobs = timing.submit_all(client, timing.job_of(network, 1), count)
        assert jobs[-1].status == "waiting"
        held.stop()
        timing.await_all(jobs)
        return time.perf_counter() - began_s


def _idle(name, network):
    network.quiet()
    before_s = [cpu_s([party]) for party in network]
    time.sleep(IDLE_S)
    used_s = max(cpu_s([party]) - old_s for party, old_s in zip(network, before_s, strict=True))
    yield Figure(f"{name}: CPU", 100 * used_s / IDLE_S, "% of a core", 0.5)
    yield Figure(f"{name}: memory (PSS)", _Holdings.of(network).memory, "MB", 200)


@dataclass(frozen=True)
class _Holdings:
    """Each at the party that has the most, over all its processes."""

    memory: float
    threads: int
    descriptors: int

    @classmethod
    def of(cls, network):
        network.quiet()
        families = [processes(party) for party in network]
        return cls(
            *(
                max(sum(map(measure, family)) for family in families)
                for measure in (
                    lambda process: process.memory_full_info().pss / 1e6,
                    lambda process: process.num_threads(),
                    lambda process: process.num_fds(),
                )
            )
        )
