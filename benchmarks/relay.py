"""Sends a 1 GB message directly and through a relay, and measures the relay's growth."""

import time

from benchmarks.message import COMPONENT
from benchmarks.parties import Growth, cpu_s, parties, run
from benchmarks.report import Figure, finish
from tests.support.network import TWO


def timed(network, way):
    began_s, cpu_before_s = time.monotonic(), cpu_s(network)
    run(network[9999], {"parties": TWO, "steps": {"talk": {"uses": "large_message"}}})
    return [
        Figure(f"Wall time, {way}", time.monotonic() - began_s, "s"),
        Figure(f"CPU time of servers and tasks, {way}", cpu_s(network) - cpu_before_s, "s"),
    ]


def main():
    # The rate is lifted, or it would be all that is measured.
    with parties(3, relay_mb_per_second=100_000) as network:
        network.install("large_message", COMPONENT)
        figures = timed(network, "direct")
        sender, receiver, relay = network
        for party, other in ((sender, receiver), (receiver, sender)):
            relay.client.grant(party.id, relay=True)
            party.client.add_peers([other.card], via=relay.id)
        growth = Growth(relay)
        figures += [*timed(network, "relayed"), Figure("Relay's growth", growth.mb(), "MB", 300)]
    finish(figures)


if __name__ == "__main__":
    main()
