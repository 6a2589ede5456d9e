"""No-op jobs, timed from the SDK's submit to its seeing success."""

import statistics
import time
from concurrent.futures import ThreadPoolExecutor

from tests.support.network import chain, eventually

SUBMITTERS = 16


def job_of(network, steps, uses="noop", **step):
    """A chain of steps. Every party has a task in each, and each task takes a core."""
    guest, *hosts = (party.id for party in network)
    return chain({"guest": [guest], "host": hosts}, uses, **{f"s{number}": step for number in range(steps)})


def initiator(network):
    return next(iter(network))


def times_s(network, jobs):
    """Each job begins when the one before has ended at every party."""
    with initiator(network).client as client:
        for job in jobs:
            began_s = time.perf_counter()
            client.submit(job).wait(timeout=3600).raise_for_status()
            yield time.perf_counter() - began_s
            eventually(lambda: not any(party.cores_used() for party in network))


def job_s(network, steps, repeats, **step):
    """The median, after a job of one step that is not counted."""
    _, *counted_s = times_s(network, [job_of(network, 1), *[job_of(network, steps, **step)] * repeats])
    return statistics.median(counted_s)


def step_s(network, repeats=7, **step):
    """One more step in a chain of 50."""
    return (job_s(network, 50, repeats, **step) - job_s(network, 1, repeats, **step)) / 49


def steps_in_turns_s(*networks):
    """The networks take turns, so that a change in the machine's pace falls on all."""
    turns = [[step_s(network, repeats=2) for network in networks] for _ in range(3)]
    return [statistics.median(times) for times in zip(*turns, strict=True)]


def submit_all(client, job, count):
    with ThreadPoolExecutor(SUBMITTERS) as pool:
        return list(pool.map(lambda _: client.submit(job), range(count)))


def await_all(jobs):
    for job in jobs:
        job.wait(timeout=3600).raise_for_status()


def jobs_per_s(network, count):
    with initiator(network).client as client:
        began_s = time.perf_counter()
        await_all(submit_all(client, job_of(network, 1), count))
        return count / (time.perf_counter() - began_s)
