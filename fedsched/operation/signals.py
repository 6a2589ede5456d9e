"""Wakes this node's threads after a commit. A missed signal delays work, and never loses it."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from queue import SimpleQueue
from typing import NamedTuple

# Topics that can be watched, beside a job's id and a task's key.
EVERY_JOB = "*"
PEERS = "(peers)"


class NewOutbox(NamedTuple):
    """There are commands for a peer that has no delivering thread yet."""

    peer: str


class WakeNode(NamedTuple):
    """Another node of this party should look at one of its jobs."""

    node: str
    job_id: str


class OutboxSignal:
    """Wakes the thread that delivers to one peer, and says when it has nothing left."""

    def __init__(self) -> None:
        self.work, self.idle = threading.Event(), threading.Event()


class Signals:
    """The events that threads wait on. Nothing here blocks the thread that signals."""

    def __init__(self) -> None:
        self.closed = False
        self.alarm = threading.Event()  # For the timers' thread,
        self.alarm_ms: int | None = None  # which sleeps until then. None while it is awake.
        self.schedules = threading.Event()  # For the thread that fires them.
        self.outboxes: dict[str, OutboxSignal] = {}
        self.requests: SimpleQueue[NewOutbox | WakeNode] = SimpleQueue()  # For the daemon.
        self._watchers: dict[str, dict[threading.Event, bool]] = {}
        self._lock = threading.Lock()

    def timer_set(self, at_ms: int) -> None:
        if (alarm_ms := self.alarm_ms) is None or at_ms < alarm_ms:
            self.alarm.set()

    def schedule_set(self) -> None:
        self.schedules.set()

    def outbox_filled(self, peer: str) -> None:
        with self._lock:
            if peer not in self.outboxes:
                self.outboxes[peer] = OutboxSignal()
                self.requests.put(NewOutbox(peer))
            self.outboxes[peer].idle.clear()
            self.outboxes[peer].work.set()

    def retire_outbox(self, peer: str) -> bool:
        """Whether the peer's thread may end, since no work has come. The next work starts another."""
        with self._lock:
            if idle := not self.outboxes[peer].work.is_set():
                del self.outboxes[peer]
            return idle

    def wake_node(self, node: str, job_id: str) -> None:
        self.requests.put(WakeNode(node, job_id))

    @contextmanager
    def watching(self, topic: str, only_ending: bool = False) -> Iterator[threading.Event]:
        changed = threading.Event()
        with self._lock:
            self._watchers.setdefault(topic, {})[changed] = only_ending
        try:
            yield changed
        finally:
            with self._lock:
                del self._watchers[topic][changed]
                if not self._watchers[topic]:
                    del self._watchers[topic]

    def watchers(self, topic: str) -> int:
        return len(self._watchers.get(topic, ()))

    def notify(self, topic: str, ended: bool = False) -> None:
        with self._lock:
            for changed, only_ending in self._watchers.get(topic, {}).items():
                if ended or not only_ending:
                    changed.set()

    def job_changed(self, job_id: str, ended: bool) -> None:
        self.notify(job_id, ended)
        self.notify(EVERY_JOB, ended)

    def close(self) -> None:
        self.closed = True
        self.schedules.set()
        for topic in list(self._watchers):
            self.notify(topic, ended=True)
