"""What a slow link adds to a step."""

import queue
import threading
import time
from contextlib import ExitStack, suppress

from benchmarks.parties import parties
from benchmarks.report import Figure
from benchmarks.scheduling import timing
from tests.support.relay import Relay, close_socket

ROUND_TRIP_S = 0.050


class SlowLink(Relay):
    """Every byte arrives half a round trip after it was sent, however many are on their way."""

    def _pump(self, source, target, record):
        on_the_way = queue.SimpleQueue()
        threading.Thread(target=self._deliver, args=(on_the_way, target), daemon=True).start()
        with suppress(OSError):
            while chunk := source.recv(65536):
                on_the_way.put((time.monotonic() + ROUND_TRIP_S / 2, chunk))
        on_the_way.put(None)

    def _deliver(self, on_the_way, target):
        with suppress(OSError):
            for due_s, chunk in iter(on_the_way.get, None):
                time.sleep(max(0, due_s - time.monotonic()))
                target.sendall(chunk)
        close_socket(target)


def figures():
    for count in (3, 10):
        with parties(count) as network, ExitStack() as links:
            near_s = timing.step_s(network, repeats=3)
            first, *others = network
            for other in others:
                for source, target in ((first, other), (other, first)):
                    network.route(source.id, target.id, links.enter_context(SlowLink(target.port)).url)
            far_s = timing.step_s(network, repeats=3)
        name = f"A step over 50 ms links, {count} parties: {far_s * 1e3:.0f} ms against {near_s * 1e3:.0f}"
        yield Figure(name, (far_s - near_s) / ROUND_TRIP_S, "round trips more", 1.5)
