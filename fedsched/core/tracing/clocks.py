"""Puts several parties' times on one clock, using only that an effect cannot come before its cause."""

from bisect import bisect_right
from collections import deque
from collections.abc import Mapping, Sequence
from typing import NamedTuple


class Order(NamedTuple):
    """Records that an event at one party came before an event at another, each timed on its own clock."""

    source: str
    sent: int
    target: str
    received: int


class Clocks:
    """Converts each party's times to the reference party's clock.

    Each party gets one offset. Where drift or a jump leaves an effect too early even so, that party's
    clock is moved forward from there on.

    `guesses` are offsets measured otherwise, for parties that no order ties to the rest.
    """

    def __init__(self, reference: str, guesses: Mapping[str, int], orders: Sequence[Order]) -> None:
        orders = [order for order in orders if order.source != order.target]
        self.offsets = _offsets(reference, guesses, orders)
        self._since: dict[str, list[int]] = {}
        self._pushes: dict[str, list[int]] = {}
        if any(self.at(o.source, o.sent) > self.at(o.target, o.received) for o in orders):
            self._push(orders)

    def at(self, party: str, time: int) -> int:
        corrected = time - self.offsets.get(party, 0)
        if party in self._since and (index := bisect_right(self._since[party], time)):
            return corrected + self._pushes[party][index - 1]
        return corrected

    def _push(self, orders: Sequence[Order]) -> None:
        """Replays all parties' events, each arrival after its departure."""
        events: dict[str, list[tuple[int, bool, int]]] = {}
        for index, order in enumerate(orders):
            events.setdefault(order.source, []).append((order.sent, True, index))
            events.setdefault(order.target, []).append((order.received, False, index))
        queues = {party: deque(sorted(each)) for party, each in events.items()}
        left: dict[int, int] = {}
        while queues := {party: queue for party, queue in queues.items() if queue}:
            stuck = True
            for party, queue in queues.items():
                while queue and (queue[0][1] or queue[0][2] in left):
                    (time, leaves, index), stuck = queue.popleft(), False
                    if leaves:
                        left[index] = self.at(party, time)
                    elif (early := left[index] - self.at(party, time)) > 0:
                        pushes = self._pushes.setdefault(party, [])
                        pushes.append(early + (pushes[-1] if pushes else 0))
                        self._since.setdefault(party, []).append(time)
            if stuck:  # A clock that was set back has made a circle, so one order has to go.
                queues[min(queues, key=lambda party: self.at(party, queues[party][0][0]))].popleft()


def _offsets(reference: str, guesses: Mapping[str, int], orders: Sequence[Order]) -> dict[str, int]:
    """The quickest trip each way bounds an offset. Clocks that may agree are taken to agree."""
    quickest: dict[tuple[str, str], int] = {}
    for source, sent, target, received in orders:
        quickest[source, target] = min(received - sent, quickest.get((source, target), received - sent))
    offsets = {reference: 0}
    unplaced = sorted({*guesses, *(party for pair in quickest for party in pair)} - {reference})

    def bounds(party: str) -> tuple[int | None, int | None]:
        lows = [ahead - quickest[party, p] for p, ahead in offsets.items() if (party, p) in quickest]
        highs = [ahead + quickest[p, party] for p, ahead in offsets.items() if (p, party) in quickest]
        return max(lows, default=None), min(highs, default=None)

    while unplaced:
        party = min(unplaced, key=lambda each: (bounds(each).count(None), each not in guesses))
        unplaced.remove(party)
        (low, high), guess = bounds(party), guesses.get(party, 0)
        if low is not None and high is not None:
            offsets[party] = 0 if low <= 0 <= high else (low + high) // 2
        else:
            guess = guess if low is None else max(guess, low)
            offsets[party] = guess if high is None else min(guess, high)
    return offsets
