"""The threads that drive a party. Each sleeps until a commit or a deadline wakes it."""

import logging
import threading
import time
from contextlib import suppress

from fedsched.core.errors import Unavailable
from fedsched.operation import outbox, webhooks
from fedsched.scheduler.lease import RENEW_INTERVAL_MS, Lease
from fedsched.scheduler.services import Services
from fedsched.transport import webhooks as webhook_calls
from fedsched.transport.interface import LinkError
from fedsched.transport.node_wakeup import NodeWakeup

log = logging.getLogger(__name__)

SWEEP_INTERVAL_MS = 2_000
RETENTION_INTERVAL_MS = 3_600_000
TROUBLE_PAUSE_S = 0.5
LAST_DELIVERIES_S = 0.5


class Daemon:
    def __init__(self, party: Services, lease: Lease, nudges: NodeWakeup | None) -> None:
        self._party = party
        self._store = party.store
        self._lease = lease
        self._nudges = nudges
        self._closed = False
        self._alarm = threading.Event()
        self._alarm_ms: int | None = None
        self._lock = threading.Lock()
        self._senders: dict[str, _Sender] = {}
        self._thread = threading.Thread(target=self._keep_time, name="timers", daemon=True)

    def start(self) -> None:
        store = self._store
        self._party.examiner.refresh()
        store.signals.on_timer, store.signals.on_outbox = self._wake_by, self._deliver
        self._lease.join()
        if self._nudges is not None:
            self._lease.renew()
            store.signals.on_other_node = self._nudge
            self._nudges.listen(lambda: store.node, self._attend)
            threading.Thread(target=self._keep_lease, name="lease", daemon=True).start()
        self._thread.start()

    def _keep_lease(self) -> None:
        while not self._closed:
            time.sleep(RENEW_INTERVAL_MS / 1000)
            try:
                if self._lease.renew():
                    self._deliver_all()
            except Exception as error:
                _complain("The lease cannot be renewed", error)

    def _nudge(self, node: str, job_id: str) -> None:
        if self._nudges is not None and (address := self._lease.addresses.get(node)):
            self._nudges.send(address, node, job_id)

    def _attend(self, job_ids: list[str]) -> None:
        try:
            self._deliver_all()
            self._party.upkeep.attend(job_ids)
            self._wake_by(0)
        except Exception as error:
            _complain("Another node's news waits", error)

    def _deliver_all(self) -> None:
        with self._store.db.read():
            owed = outbox.peers_owed(self._store)
        for peer in owed:
            if not self._party.delivery.link(peer).failures:
                self._deliver(peer)

    def close(self) -> None:
        """Running tasks are ended. They run again when this node is back, or another takes over."""
        self._store.signals.close()
        self._party.engine.close()
        deadline = time.monotonic() + LAST_DELIVERIES_S
        for sender in list(self._senders.values()):
            sender.idle.wait(max(0.0, deadline - time.monotonic()))
        with suppress(Unavailable):
            self._party.jobs.request_times.save_all()
        self._closed = True
        self._alarm.set()
        if self._lease.shared:
            self._lease.leave()

    def heard_from(self, peer: str) -> None:
        """A peer that speaks is up, so there is no need to sit out the back-off."""
        if self._party.delivery.link(peer).failures > 2:
            self._deliver(peer)

    def _wake_by(self, at_ms: int) -> None:
        if self._alarm_ms is None or at_ms < self._alarm_ms:
            self._alarm.set()

    def _keep_time(self) -> None:
        store, upkeep = self._store, self._party.upkeep
        sweep_ms = retention_ms = 0
        while not self._closed:
            self._alarm_ms = None
            self._alarm.clear()
            try:
                self._party.runner.record_endings()
                if abs(store.now_ms() - sweep_ms) >= SWEEP_INTERVAL_MS:
                    sweep_ms = store.now_ms()
                    upkeep.sweep()
                    self._party.approvals.expire_grants()
                    self._deliver_all()
                if store.settings.retention and sweep_ms >= retention_ms:
                    done = not self._party.deletion.collect(store.settings.retention, most=20)
                    retention_ms = sweep_ms + (RETENTION_INTERVAL_MS if done else 0)
                next_ms = upkeep.fire_timers()
            except Exception as error:
                _complain("Timers wait", error)
                continue
            self._alarm_ms = min(next_ms or sweep_ms + SWEEP_INTERVAL_MS, sweep_ms + SWEEP_INTERVAL_MS)
            self._alarm.wait(max(0, self._alarm_ms - store.now_ms()) / 1000)

    def _deliver(self, peer: str) -> None:
        with self._lock:
            if peer not in self._senders:
                self._senders[peer] = _Sender(self._party, peer)
        self._senders[peer].wake()


class _Sender:
    """Each peer has a thread of its own, so a slow one delays only its own jobs."""

    def __init__(self, party: Services, peer: str) -> None:
        self._party = party
        self._peer = peer
        self._work = threading.Event()
        self.idle = threading.Event()
        threading.Thread(target=self._run, name=f"outbox-{peer}", daemon=True).start()

    def wake(self) -> None:
        self.idle.clear()
        self._work.set()

    def _run(self) -> None:
        delivery = self._party.delivery
        while True:
            self._work.clear()
            try:
                if self._send_batch():
                    continue
            except Exception as error:
                _complain(f"Commands for party {self._peer} wait", error)
                continue
            if not self._work.is_set():
                self.idle.set()
            pause_ms = delivery.pause_ms(self._peer)
            self._work.wait(None if pause_ms is None else pause_ms / 1000)

    def _send_batch(self) -> bool:
        """Returns whether to go on at once. Whatever is committed meanwhile wakes the thread by itself."""
        delivery, peer = self._party.delivery, self._peer
        if not (letters := delivery.take(peer)):
            delivery.link(peer).failures = 0
            return False
        sent_s = time.monotonic()
        try:
            if peer.startswith(webhooks.PEER_PREFIX):
                replies = [webhook_calls.call(self._party.store, peer, letters[0].request)]
            else:
                requests, start_ns = [letter.request for letter in letters], time.time_ns()
                replies = self._party.transport.send(peer, requests)
                self._party.jobs.request_times.note(True, peer, requests, replies, start_ns)
        except LinkError as error:
            delivery.fail(peer, error)
            return False
        delivery.link(peer).round_trip_s = time.monotonic() - sent_s
        delivery.settle(peer, letters, replies)
        return delivery.link(peer).more


def _complain(what: str, error: Exception) -> None:
    log.error("%s: %s", what, error, exc_info=not isinstance(error, Unavailable))
    time.sleep(TROUBLE_PAUSE_S)
