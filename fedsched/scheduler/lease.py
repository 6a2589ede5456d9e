"""Keeps this node's lease, which is its right to act for its party, and replaces nodes that lose theirs.

Each node raises a counter in its row. One that sees another's counter stand still through several of its
own renewals deletes that row and takes the jobs over. No clocks are compared, and an outage of the
database ages no lease. Every write first checks that the writer's row exists (`db.database.Fence`),
so a node that was only paused can change nothing afterwards: it ends its tasks and joins again under
a new id. A node that cannot reach the database cannot learn of that, so `CutOff` ends its tasks.
"""

import logging
from collections.abc import Collection
from contextlib import suppress

from fedsched.core.errors import Unavailable
from fedsched.db.database import OUTAGES
from fedsched.db.models import Node
from fedsched.db.prepared import Prepared, insert
from fedsched.scheduler.services import Services

log = logging.getLogger(__name__)

RENEW_INTERVAL_MS = 1000
RENEWALS_MISSED_MAX = 6
# Longer than a paused node can keep the write lock, which stalls the others' renewals too.
CUT_OFF_S = 10.0
STALL_HEARD_S = 4.0
# The counter of a node that has shut down. A renewal that was under way leaves it negative.
_LEFT = -(2**62)

_BEAT = Prepared(lambda id_: Node.update(beats=Node.beats + 1).where(Node.id == id_))
_NAMES = Prepared(lambda: Node.select(Node.id, Node.name).order_by(Node.id))
_ALL = Prepared(lambda: Node.select(Node.id, Node.beats, Node.address).order_by(Node.id))


class CutOff:
    """Tells a node that is cut off from the database from an outage of the database, in which all nodes stall."""

    def __init__(self, now_s: float) -> None:
        self._renewed_s = now_s
        self._stalls_heard_s: dict[str, float] = {}

    def renewed(self, now_s: float) -> None:
        self._renewed_s = now_s

    def stalled(self, now_s: float) -> bool:
        return now_s - self._renewed_s > 2 * RENEW_INTERVAL_MS / 1000

    def hear_stall(self, node: str, now_s: float) -> None:
        self._stalls_heard_s[node] = now_s

    def may_be_replaced(self, others: Collection[str], now_s: float) -> bool:
        heard_s = (self._stalls_heard_s.get(node, self._renewed_s) for node in others)
        return now_s - self._renewed_s > CUT_OFF_S and any(now_s - at_s > STALL_HEARD_S for at_s in heard_s)


class Lease:
    """Joins, renews and leaves. `name` is the same across this node's restarts."""

    def __init__(self, services: Services, name: str, address: str) -> None:
        self._services = services
        self._store = services.store
        self._name = name
        self._address = address
        self.shared = services.store.db.fence.shared
        self._seen: dict[str, tuple[int, int]] = {}  # By node: its counter, and how often it has stood still.
        self.addresses: dict[str, str] = {}

    def join(self) -> None:
        """The lock on the home folder proves that a node of the same name is gone, so it is not waited for."""
        try:
            self._replace_predecessors()
        except BaseException as error:
            self._store.db.fence.node = (
                ""  # It never joined, so its server exits and is not started over and over.
            )
            if isinstance(error, OUTAGES):
                text = f"The database {self._store.db.target} is damaged: {error}."
                raise Unavailable(text, "Restore a backup.", code="database") from error
            raise

    def _replace_predecessors(self) -> None:
        with self._services.dispatcher.write(guarded=False):
            gone = [node for node, name in _NAMES.tuples() if name == self._name or not self.shared]
            self._enter()
            self._services.recovery.adopt_restored()
            for node in gone:
                self._services.recovery.take_over(node)

    def _enter(self) -> None:
        self._store.db.fence.node = self._store.new_id()
        insert(Node, [{"id": self._store.node, "name": self._name, "address": self._address, "beats": 0}])

    def renew(self) -> bool:
        """Returns whether it took any jobs over."""
        store = self._store
        try:
            with self._services.dispatcher.write(guarded=False):
                if not _BEAT.execute(store.node).rowcount:
                    log.warning("Another node took this one for dead. It ends its tasks and joins again.")
                    self._services.runner.abandon_all()
                    self._enter()
                others = [row for row in _ALL.tuples() if row[0] != store.node]
                self.addresses = {node: address for node, _, address in others}
                self._seen = {
                    node: (beats, self._seen[node][1] + 1 if self._seen.get(node, (-1, 0))[0] == beats else 0)
                    for node, beats, _ in others
                }
                silent = [
                    node
                    for node, (beats, missed) in self._seen.items()
                    if missed >= RENEWALS_MISSED_MAX or beats < 0
                ]
                for node in silent:
                    log.warning("Node %s has gone silent. This node takes its jobs over.", node)
                    self._services.recovery.take_over(node)
        except Unavailable:
            self._seen = {}
            raise
        return bool(silent)

    def leave(self) -> None:
        """Once this node's tasks have ended. The others need not wait for its lease to run out."""
        with suppress(Unavailable), self._store.db.write():
            Node.update(beats=_LEFT).where(Node.id == self._store.node).execute()
