"""One life of one server: the real `Services`, driven by events where the daemon has threads."""

import peewee

from fedsched.core.errors import Unavailable
from fedsched.db.database import Fence
from fedsched.home import DataFolder
from fedsched.operation import outbox
from fedsched.operation.access.peers import Peers
from fedsched.operation.capacity import Capacity
from fedsched.operation.signals import Signals
from fedsched.operation.store import Store
from fedsched.scheduler.daemon import SWEEP_INTERVAL_MS
from fedsched.scheduler.lease import RENEW_INTERVAL_MS, Lease
from fedsched.scheduler.services import Services
from fedsched.transport.interface import LinkError
from fedsched.trust.task_tokens import TaskTokens
from tests.simulator.disk import Crash, FaultyDatabase
from tests.simulator.engine import FakeEngine
from tests.simulator.timeline import require

EPOCH_MS = 1_800_000_000_000


class _Signals(Signals):
    """Schedules an event where the daemon would wake a thread."""

    def __init__(self, node):
        super().__init__()
        self._node = node

    def timer_set(self, at_ms):
        self._node.look_at(None, at_ms - self._node.now_ms())

    def outbox_filled(self, peer):
        self._node.look_at(peer, 0)

    def wake_node(self, node, job_id):
        world = self._node.world
        for other in self._node.site.nodes:
            if other and other.store.node == node and not world.happens(world.faults.loss):
                other.after(1, other.reconcile, job_id)


class Node:
    def __init__(self, world, site, number):
        self.world, self.site, self.number = world, site, number
        self.alive, self.paused_until_ms = True, 0
        self.engine = FakeEngine(self)
        database = FaultyDatabase(site.disk, Fence(site.id, shared=len(site.nodes) > 1), self._commit_fault)
        folder, capacity = DataFolder(world.folder / site.id), Capacity(site.settings.cores)
        self.store = store = Store(
            site.settings, database, folder, self.now_ms, world.new_id, capacity, _Signals(self)
        )
        self.services = Services(
            store, Peers(store), world.network.transport(self), self.engine, TaskTokens(site.id, "secret")
        )
        self.lease = Lease(self.services, str(self), "")
        self._busy = set()  # Peers with a batch on its way.
        self._woken = set()  # Of those, the ones for which more has been committed meanwhile.
        self._due = {}  # When the timers, and the sender for each peer, are next looked at.

    def __str__(self):
        return f"{self.site.id}{'abc'[self.number] if len(self.site.nodes) > 1 else ''}"

    def now_ms(self):
        return EPOCH_MS + self.world.now_ms + self.site.skew_ms

    @property
    def responsive(self):
        return self.alive and self.paused_until_ms <= self.world.now_ms

    def boot(self):
        self.world.note(self, "boots")
        self.services.preflight.refresh()
        try:
            self.lease.join()
        except Unavailable:
            raise Crash from None
        self.sweep()
        if self.lease.shared:
            self._renew()

    def _commit_fault(self, changed):
        world = self.world
        require(not changed or world.watchman.holds_lease(self), f"{self} writes without a lease")
        if world.faults.crash and world.happens(world.faults.crash):
            return Crash(), world.happens(0.5)
        if world.faults.database and world.happens(world.faults.database):
            world.note(self, "loses its database connection at a commit")
            return peewee.OperationalError("connection lost"), world.happens(0.5)
        return None, True

    def after(self, delay_ms, act, *arguments):
        self.world.after(delay_ms, self._when_able, act, arguments)

    def _when_able(self, act, arguments):
        if self.responsive:
            self.do(act, *arguments)
        elif self.alive:
            # Threads wake in any order.
            self.after(
                self.paused_until_ms - self.world.now_ms + self.world.chance.randint(0, 300), act, *arguments
            )

    def do(self, act, *arguments):
        """Returns None if the node crashed or its database failed meanwhile."""
        try:
            return act(*arguments)
        except Crash:
            self.crash()
        except Unavailable:
            self.world.note(self, "is unavailable")
        finally:
            self.world.watchman.after_event(self.site)
        return None

    def crash(self):
        if self.alive:
            self.world.note(self, "CRASHES")
            self.alive = False
            self.engine.running.clear()
            if self.site.disk.lose_power():
                self.world.note(self, "loses power, and the commits that were not synced")
            self.world.after(self.world.outage_ms(), self.site.boot, self.number)

    def look_at(self, what, delay_ms):
        due_ms = self.world.now_ms + max(0, delay_ms)
        if due_ms < self._due.get(what, 2**62):
            self._due[what] = due_ms
            self.after(delay_ms, self._look, what, due_ms)

    def _look(self, what, due_ms):
        if self._due.get(what) != due_ms:
            return
        del self._due[what]
        if what is not None:
            self._send(what)
        elif (next_ms := self.services.timers.fire()) is not None:
            self.look_at(None, next_ms - self.now_ms())

    def _send(self, peer):
        if peer in self._busy:
            self._woken.add(peer)
            return
        self._woken.discard(peer)
        if entries := self.services.delivery.take(peer):
            self._busy.add(peer)
            self.world.network.carry(
                self,
                peer,
                [entry.request for entry in entries],
                lambda result: self._settle(peer, entries, result),
            )
        else:
            if (pause_ms := self.services.delivery.pause_ms(peer)) is not None:
                self.look_at(peer, pause_ms)

    def _settle(self, peer, entries, result):
        self._busy.remove(peer)
        if isinstance(result, LinkError):
            self.look_at(peer, 4000)
            self.services.links.fail(peer, result)
            self.look_at(peer, self.services.delivery.pause_ms(peer))
        else:
            # As the daemon does, it looks again only with a reason.
            delivery = self.services.delivery
            try:
                delivery.settle(peer, entries, result)
            except Unavailable:
                self.look_at(peer, 500)
                raise
            if self.services.links[peer].more or peer in self._woken:
                self.look_at(peer, 0)
            elif (pause_ms := delivery.pause_ms(peer)) is not None:
                self.look_at(peer, pause_ms)

    def _deliver_all(self):
        with self.store.db.read():
            for peer in outbox.peers_owed(self.store):
                if peer not in self._due:
                    self.look_at(peer, 0)

    def sweep(self):
        faults = self.world.plan_of_faults
        # With one node and a sound database, signals alone must do: the sweep would hide a missing one.
        if self.lease.shared or faults.database or faults.full_disks:
            self.after(SWEEP_INTERVAL_MS, self.sweep)
        self._deliver_all()
        self.look_at(None, 0)
        self.services.recovery.sweep()

    def _renew(self):
        self.after(RENEW_INTERVAL_MS, self._renew)
        took_over = self.lease.renew()
        self.world.watchman.lease_renewed(self)
        if took_over:
            self._deliver_all()

    def reconcile(self, job_id):
        self._deliver_all()
        self.look_at(None, 0)
        self.services.recovery.reconcile([job_id])
