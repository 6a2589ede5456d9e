"""Simulated time, chance and history."""

import heapq
import itertools
import random


class Violation(BaseException):
    """An invariant is broken. No handler in the scheduler can swallow it."""


def require(condition, complaint):
    if not condition:
        raise Violation(complaint)


class Timeline:
    def __init__(self, seed):
        self.chance = random.Random(seed)
        self.now_ms = 0
        self.history = []
        self.observers = []  # Called after every event.
        self._events = []
        self._serial = itertools.count()

    def after(self, delay_ms, act, *arguments):
        heapq.heappush(
            self._events, (self.now_ms + max(0, int(delay_ms)), next(self._serial), act, arguments)
        )

    def step(self):
        self.now_ms, _, act, arguments = heapq.heappop(self._events)
        act(*arguments)
        for observe in self.observers:
            observe()

    def happens(self, probability):
        return self.chance.random() < probability

    def note(self, *words):
        self.history.append((self.now_ms, words))

    def story(self):
        return "\n".join(f"{at_ms / 1000:9.3f}  {' '.join(map(str, words))}" for at_ms, words in self.history)
