"""Intersects two sizes of id sets through real servers, and the larger with `openmined.psi` in one process."""

import argparse
import json
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from benchmarks.parties import cpu_s, run, two_parties
from benchmarks.report import Figure, finish
from tests.support.network import TWO

# The library's quickest exact mode: no compression of the server's set. Only its client learns the result.
LIBRARY = """
import json, sys, time
import private_set_intersection.python as psi

guest, host = json.load(sys.stdin)
began_s, cpu_before_s = time.monotonic(), time.process_time()
client, server = psi.client.CreateWithNewKey(True), psi.server.CreateWithNewKey(True)
setup = server.CreateSetupMessage(0.0, len(guest), host, psi.DataStructure.RAW)
common = client.GetIntersection(setup, server.ProcessRequest(client.CreateRequest(guest)))
print(json.dumps([len(common), time.monotonic() - began_s, time.process_time() - cpu_before_s]))
"""


def id_sets(count):
    """Half of each side's ids are common."""
    return [[f"customer-{n:010}" for n in range(first, first + count)] for first in (0, count // 2)]


def through_servers(network, count):
    for party, ids in zip(network, id_sets(count), strict=True):
        party.upload("bench/ids", "\n".join(["id", *ids]))
    steps = {
        "read": {"uses": "reader", "with": {"table": "bench/ids"}},
        "align": {"uses": "intersection", "inputs": {"data": "read.data"}},
    }
    began_s, cpu_before_s = time.monotonic(), cpu_s(network)
    job_id = run(network[9999], {"parties": TWO, "steps": steps})
    times = time.monotonic() - began_s, cpu_s(network) - cpu_before_s
    for party in network:
        found = [line.strip('"') for line in party.output(job_id, "align").splitlines()[1:]]
        assert found == id_sets(count)[0][count // 2 :]
    print(f"{count:,} ids through servers: {times[0]:.1f} s, {times[1]:.1f} s of CPU", flush=True)
    return times


def with_library(python, count):
    given = json.dumps(id_sets(count))
    done = subprocess.run(
        [python, "-I", "-c", LIBRARY], input=given, stdout=subprocess.PIPE, text=True, check=True
    )
    common, *times = json.loads(done.stdout)
    assert common == count - count // 2
    print(f"{count:,} ids with openmined.psi: {times[0]:.1f} s, {times[1]:.1f} s of CPU", flush=True)
    return times


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", help="the interpreter of an environment that has openmined.psi")
    parser.add_argument("--ids", type=int, default=1_000_000, help="the larger size; the smaller is a tenth")
    parser.add_argument("--together", action="store_true", help="run the library meanwhile, not afterwards")
    options = parser.parse_args()
    large, small = options.ids, options.ids // 10
    with_library(options.python, 2)  # A wrong interpreter should fail before the long part.
    library = partial(with_library, options.python, large)
    with ThreadPoolExecutor() as meanwhile, two_parties() as network:
        if options.together:
            library = meanwhile.submit(library).result
        ours_small, ours_large = through_servers(network, small), through_servers(network, large)
    theirs = library()
    figures = []
    for index, clock in enumerate(("Wall", "CPU")):
        figures += [
            Figure(f"{clock}: {small:,} ids", ours_small[index], "s"),
            Figure(f"{clock}: {large:,} ids", ours_large[index], "s"),
            Figure(f"{clock}: {large:,} ids with openmined.psi", theirs[index], "s"),
            Figure(f"{clock}: larger over smaller", ours_large[index] / ours_small[index], "×", 12),
            Figure(f"{clock}: fedsched over openmined.psi", ours_large[index] / theirs[index], "×", 1),
        ]
    finish(figures)


if __name__ == "__main__":
    main()
