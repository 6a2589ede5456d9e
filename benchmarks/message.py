"""Sends a 1 GB message from one party to another, and measures both servers' growth."""

import time

from benchmarks.parties import Growth, cpu_s, run, two_parties
from benchmarks.report import Figure, finish
from tests.support.network import TWO

COMPONENT = """
import numpy as np
from fedsched import component

@component("large_message")
def large_message(ctx, count: int = 125_000_000):
    if ctx.role == "guest":
        ctx.send("numbers", np.arange(count), to="host")
    else:
        assert ctx.recv("numbers", source="guest")["9999"].sum() == count * (count - 1) // 2
"""


def main():
    with two_parties() as network:
        network.install("large_message", COMPONENT)
        sender, receiver = Growth(network[9999]), Growth(network[10000])
        began_s, cpu_before_s = time.monotonic(), cpu_s(network)
        run(network[9999], {"parties": TWO, "steps": {"talk": {"uses": "large_message"}}})
        figures = [
            Figure("Sending server's growth", sender.mb(), "MB", 300),
            Figure("Receiving server's growth", receiver.mb(), "MB", 300),
            Figure("Wall time of the job", time.monotonic() - began_s, "s"),
            Figure("CPU time of servers and tasks", cpu_s(network) - cpu_before_s, "s"),
        ]
    finish(figures)


if __name__ == "__main__":
    main()
