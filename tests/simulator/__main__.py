"""python -m tests.simulator SEEDS [FIRST]: runs that many seeds, and prints the history of one that fails.

Without FIRST it starts at a random seed. It uses every core that the process may run on.
"""

import gc
import multiprocessing
import os
import secrets
import sys
import time

from tests.simulator.world import simulate


def prepare_worker():
    # A world is full of cycles, and dies all at once.
    gc.freeze()
    gc.set_threshold(100_000)


def problem_of(seed):
    return seed, simulate(seed)[1]


def main(count=1000, first=None):
    first = secrets.randbelow(10**9) if first is None else first
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    print(f"{count} seeds from {first}, on {cores} cores", flush=True)
    started_s, failed = time.monotonic(), []
    with multiprocessing.Pool(cores, prepare_worker) as pool:
        for done, (seed, problem) in enumerate(pool.imap(problem_of, range(first, first + count), 10), 1):
            if problem is not None:
                failed.append(seed)
                print(f"seed {seed}: {problem.strip().splitlines()[-1]}", flush=True)
            if done % 1000 == 0:
                print(f"{done} seeds in {time.monotonic() - started_s:.0f}s", flush=True)
    if failed:
        world, problem = simulate(failed[0])
        print(f"\n{world.story()}\n\n{problem}\nReplay it with: make simulate SEEDS=1 FIRST={failed[0]}")
    print(
        f"{count - len(failed)} of {count} seeds from {first} passed in {time.monotonic() - started_s:.0f}s"
    )
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
