"""Times the first `ctx.get` of a 500 MB array, and looks for a copy of it."""

import statistics
import time

import numpy as np
import psutil

from benchmarks.report import Figure, finish
from fedsched import component, testing

COUNT = 62_500_000
ROUNDS = 5


def private_mb():
    memory = psutil.Process().memory_info()
    return (memory.rss - memory.shared) / 1e6


def read(array):
    assert array.sum() == COUNT
    return private_mb()


@component("objects")
def objects(ctx):
    array, rounds = np.ones(COUNT), []
    for _ in range(ROUNDS):
        began_s = time.perf_counter()
        reference = ctx.put(array)
        put_s = time.perf_counter() - began_s
        before_mb, began_s = private_mb(), time.perf_counter()
        view = ctx.get(reference)
        get_ms = 1000 * (time.perf_counter() - began_s)
        task_mb = read(view) - before_mb
        before_mb = ctx.get(ctx.remote(private_mb))
        rounds.append([put_s, get_ms, task_mb, ctx.get(ctx.remote(read, reference)) - before_mb])
        del view, reference
    ctx.summary({"rounds": rounds})


def main():
    [result] = testing.run(objects).values()
    put_s, get_ms, task_mb, worker_mb = zip(*result.summary["rounds"], strict=True)
    finish(
        [
            Figure(f"get, slowest of {ROUNDS}", max(get_ms), "ms", 10),
            Figure("get, median", statistics.median(get_ms), "ms"),
            Figure("Task's private growth after reading it all", max(task_mb), "MB", 1),
            Figure("Worker's private growth after reading it all", max(worker_mb), "MB", 1),
            Figure("put, median", statistics.median(put_s), "s"),
        ]
    )


if __name__ == "__main__":
    main()
