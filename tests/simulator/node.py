"""One life of one server: the real `Party`, driven by events where the daemon has threads."""

import peewee

from fedsched.core.errors import Unavailable
from fedsched.home import DataFolder
from fedsched.operation import outbox
from fedsched.operation.access.peers import Peers
from fedsched.operation.store import Store
from fedsched.scheduler.daemon import SWEEP_INTERVAL_MS
from fedsched.scheduler.lease import RENEW_INTERVAL_MS, Lease
from fedsched.scheduler.services import Services
from fedsched.transport.interface import LinkError
from tests.simulator.disk import Crash, FaultyDatabase
from tests.simulator.engine import FakeEngine
from tests.simulator.timeline import require

EPOCH_MS = 1_800_000_000_000


class Node:
    def __init__(self, world, site, number):
        self.world, self.site, self.number = world, site, number
        self.alive, self.paused_until_ms = True, 0
        self.engine = FakeEngine(self)
        database = FaultyDatabase(site.disk, self._commit_fault)
        self.store = store = Store(
            site.settings, database, DataFolder(world.folder / site.id), self._now_ms, world.new_id
        )
        self.party = party = Services(
            store, Peers(store), world.network.transport(self), self.engine, parallel=False
        )
        self.lease = Lease(store, party.upkeep, party.runner, str(self), "", shared=len(site.nodes) > 1)
        self._busy = set()  # Peers with a batch on its way.
        self._woken = set()  # Of those, the ones for which more has been committed meanwhile.
        self._due = {}  # When the timers, and the sender for each peer, are next looked at.
        store.signals.on_timer = lambda at_ms: self._at(None, at_ms - self._now_ms())
        store.signals.on_outbox = lambda peer: self._at(peer, 0)
        store.signals.on_other_node = self._nudge

    def __str__(self):
        return f"{self.site.id}{'abc'[self.number] if len(self.site.nodes) > 1 else ''}"

    def _now_ms(self):
        return EPOCH_MS + self.world.now_ms + self.site.skew_ms

    @property
    def responsive(self):
        return self.alive and self.paused_until_ms <= self.world.now_ms

    def boot(self):
        self.world.note(self, "boots")
        self.party.examiner.refresh()
        try:
            self.lease.join()
        except Unavailable:
            raise Crash from None
        self._sweep()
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
            self.world.after(self.world.outage_ms(), self.site.boot, self.number)

    def _at(self, what, delay_ms):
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
        elif (next_ms := self.party.upkeep.fire_timers()) is not None:
            self._at(None, next_ms - self._now_ms())

    def _send(self, peer):
        if peer in self._busy:
            self._woken.add(peer)
            return
        self._woken.discard(peer)
        if letters := self.party.delivery.take(peer):
            self._busy.add(peer)
            self.world.network.carry(
                self,
                peer,
                [letter.request for letter in letters],
                lambda result: self._settle(peer, letters, result),
            )
        else:
            self.party.delivery.link(peer).failures = 0
            if (pause_ms := self.party.delivery.pause_ms(peer)) is not None:
                self._at(peer, pause_ms)

    def _settle(self, peer, letters, result):
        self._busy.remove(peer)
        if isinstance(result, LinkError):
            self._at(peer, 4000)
            self.party.delivery.fail(peer, result)
            self._at(peer, self.party.delivery.pause_ms(peer))
        else:
            # As the daemon does, it looks again only with a reason.
            delivery = self.party.delivery
            try:
                delivery.settle(peer, letters, result)
            except Unavailable:
                self._at(peer, 500)
                raise
            if delivery.link(peer).more or peer in self._woken:
                self._at(peer, 0)
            elif (pause_ms := delivery.pause_ms(peer)) is not None:
                self._at(peer, pause_ms)

    def _deliver_all(self):
        with self.store.db.read():
            for peer in outbox.peers_owed(self.store):
                if peer not in self._due:
                    self._at(peer, 0)

    def _sweep(self):
        # With one node and a sound database, signals alone must do: the sweep would hide a missing one.
        if self.lease.shared or self.world.plan_of_faults.database:
            self.after(SWEEP_INTERVAL_MS, self._sweep)
        self._deliver_all()
        self._at(None, 0)
        self.party.upkeep.sweep()

    def _renew(self):
        self.after(RENEW_INTERVAL_MS, self._renew)
        if self.lease.renew():
            self._deliver_all()

    def _nudge(self, owner, job_id):
        for other in self.site.nodes:
            if other and other.store.node == owner and not self.world.happens(self.world.faults.loss):
                other.after(1, other.attend, job_id)

    def attend(self, job_id):
        self._deliver_all()
        self._at(None, 0)
        self.party.upkeep.attend([job_id])
