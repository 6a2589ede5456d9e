"""Measures the server's CPU time for a step of a 2,000-step job, with no watcher and with 30 of each kind."""

from concurrent.futures import ThreadPoolExecutor

import psutil

from benchmarks.parties import parties
from benchmarks.report import Figure, finish
from tests.support.network import chain

STEPS = 2000
WATCHERS = 30


def watch(party, job_id):
    with party.client as client:
        *_, job = client.job(job_id).watch()
    assert [task["status"] for task in job.to_dict()["tasks"]] == ["success"] * STEPS


def listen(party, job_id):
    while '"status":"success"' not in party.request("GET", "/events", params={"job": job_id}).text:
        pass


def step_ms(party, watcher=None):
    job = party.client.submit(chain({"guest": [party.id]}, "noop", **{f"s{n}": {} for n in range(STEPS)}))
    (server,) = psutil.Process(party.process.pid).children()
    before_s = sum(server.cpu_times()[:2])
    with ThreadPoolExecutor(WATCHERS) as pool:
        watching = [pool.submit(watcher, party, job.job_id) for _ in range(WATCHERS if watcher else 0)]
        job.wait().raise_for_status()
        for each in watching:
            each.result()
    return 1000 * (sum(server.cpu_times()[:2]) - before_s) / STEPS


def main():
    with parties(1) as network:
        alone, watched, streamed = (step_ms(network[9999], watcher) for watcher in (None, watch, listen))
    finish(
        [
            Figure("A step, unwatched", alone, "ms"),
            Figure("With 30 watchers", watched, "ms"),
            Figure("Their ratio", watched / alone, "×", 3),
            Figure("With 30 event streams", streamed, "ms"),
            Figure("Their ratio", streamed / alone, "×", 3),
        ]
    )


if __name__ == "__main__":
    main()
