"""Runs one app to its end on Flower's runtime. This runs isolated, in Flower's environment."""

import sys
from pathlib import Path

from benchmarks.peers import isolation
from benchmarks.peers.flower import Federation
from benchmarks.peers.processes import Processes

if __name__ == "__main__":
    isolation.enter()
    processes = Processes()
    federation = Federation(processes, tuned=False)
    run = federation.submit(federation.build(Path(sys.argv[1])))
    processes.wait_until("the run had ended", lambda: federation.succeeded(run))
