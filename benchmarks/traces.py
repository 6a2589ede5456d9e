"""One query over 1,000 traces of real jobs, loading included: from a server, and from exported files."""

import json
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import psutil

from benchmarks.parties import cpu_s, parties, run
from benchmarks.report import Figure, finish
from tests.support.network import TWO, chain

QUERY = (
    "SELECT party_id, count(*) AS tasks, sum(dur) AS dur FROM spans WHERE name = 'execute' GROUP BY party_id"
)
STEPS = ("read", "train", "score")


def measure(network, count, name, *selectors):
    """The whole command, from the start of Python."""
    command = [sys.executable, "-m", "fedsched", "--home", str(network[9999].home.root), "-o", "json"]

    def cpu():
        return cpu_s(network) + sum(psutil.Process().cpu_times()[2:4])

    began_s, cpu_before_s = time.monotonic(), cpu()
    done = subprocess.run([*command, "trace", "query", QUERY, *selectors], stdout=subprocess.PIPE, check=True)
    figures = [
        Figure(name, time.monotonic() - began_s, "s", 5),
        Figure("  CPU time of the command and the servers", cpu() - cpu_before_s, "s"),
    ]
    assert [row["tasks"] for row in json.loads(done.stdout)] == [len(STEPS)] * 2 * count
    return figures


def main(count=1000):
    # Enough jobs at once that making them, which takes nearly all of the time, leaves no core idle.
    with parties(2, cores=6) as network, ThreadPoolExecutor(8) as pool:
        guest, job = network[9999], chain(TWO, "noop", **{step: {} for step in STEPS})
        ids = list(pool.map(lambda _: run(guest, job), range(count)))
        network.agreed(ids[-1])
        figures = measure(network, count, "From a server that must first ask its partner")
        figures += measure(network, count, "From a server that has the traces")
        (folder := guest.home.root / "exports").mkdir()
        for each in guest.client.jobs(max_size=count):
            each.export_trace(folder / f"{each.job_id}.json")
        figures += measure(network, count, "From files", "--file", str(folder / "*.json"))
        figures.append(Figure("Spans in a trace", len(each.trace()["spans"]), ""))
    finish(figures)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
