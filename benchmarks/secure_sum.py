"""Times a secure sum of a million numbers with 3 and with 20 sites, all in one process."""

import time

import numpy as np

from benchmarks.report import Figure, finish
from fedsched import component, testing

COUNT = 1_000_000


@component("large_sum")
def large_sum(ctx):
    values, began_s = np.arange(COUNT) / 8, time.thread_time()
    total = ctx.secure_sum("numbers", values, over="site", to="lead")
    ctx.summary({"cpu_s": time.thread_time() - began_s})
    if ctx.role == "lead":
        assert (total == values * len(ctx.parties["site"])).all()


def main():
    figures = []
    for sites in (3, 20):
        began_s = time.monotonic()
        results = testing.run(large_sum, {"lead": ["lead"], "site": range(sites)})
        lead_s = results.pop(("lead", "lead")).summary["cpu_s"]
        figures += [
            Figure(f"{sites} sites: wall time of all tasks together", time.monotonic() - began_s, "s"),
            Figure(
                f"{sites} sites: CPU time of a site", max(r.summary["cpu_s"] for r in results.values()), "s"
            ),
            Figure(f"{sites} sites: CPU time of the lead", lead_s, "s"),
        ]
    finish(figures)


if __name__ == "__main__":
    main()
