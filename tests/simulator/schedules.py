"""A world in which one party has schedules, and its clock jumps. It checks that no firing is doubled or lost."""

import json
from datetime import datetime
from unittest.mock import patch

from fedsched.core.errors import Unavailable
from fedsched.core.spec.spec import JobSpec
from fedsched.operation import schedules
from fedsched.operation.schedules import NewSchedule
from fedsched.scheduler.daemon import SWEEP_INTERVAL_MS, TROUBLE_PAUSE_S
from fedsched.table_files.options import ReadOptions
from tests.simulator.engine import CATALOG
from tests.simulator.node import EPOCH_MS
from tests.simulator.timeline import require
from tests.simulator.users import Submitted
from tests.simulator.watchman import Watchman
from tests.simulator.world import FAULTS_END_MS, World

HOUR_MS = 3_600_000
# A node that has been well for this long has seen the clock, and what other nodes committed.
CAUGHT_UP_MS = SWEEP_INTERVAL_MS + 500
FIRINGS = """
    SELECT firing.id, name, due_ms, "table", upload, outcome, job_id, reason
    FROM firing JOIN schedule ON schedule.id = firing.schedule ORDER BY firing.id
"""


def ms_of(time):
    return int(datetime.fromisoformat(time).timestamp()) * 1000


# When 02:30 in Berlin fires: on a plain night, on one without that time, and on one that has it twice.
NIGHTS = [ms_of(time) for time in ("2027-01-20T01:30Z", "2027-03-28T01:00Z", "2027-10-31T00:30Z")]


def add_schedule(services, name, members, takes_ms, **when):
    """Its job has the firing's time and table as a parameter. Returns the spec of such a job."""
    job = {
        "parties": {party: [party] for party in members},
        "params": {"firing": ""},
        "steps": {"work": {"uses": "work", "with": {"ms": takes_ms}}},
    }
    services.pipelines.upload(json.dumps(job), "job.json", name, None)
    value = "firing={time} {table}" if "on_upload" in when else "firing={time}"
    services.firings.add(NewSchedule(name=name, pipeline=name, assignments=[value], **when), "admin")
    return JobSpec.model_validate(job)


def upload(services, table):
    services.tables.upload(table, [b"id,x\na,1\n"], ReadOptions(), replace=True)


def set_clock(world, site, to_ms):
    site.skew_ms = to_ms - EPOCH_MS - world.now_ms
    for node in site.nodes:
        if node.alive:  # As the daemon's next sweep does.
            node.after(SWEEP_INTERVAL_MS, node.store.signals.timer_set, 0)


class Thread:
    """Does with events what one node's thread for schedules does in the daemon."""

    def __init__(self, node):
        self.node, self.well_since_ms = node, node.world.now_ms
        self._turn = 0
        self.wake()

    def wake(self, delay_ms=0, next_ms=None):
        self.node.store.signals.schedules.clear()
        self._turn += 1
        self.node.after(delay_ms, self._go_on, self._turn, next_ms)

    def _go_on(self, turn, next_ms):
        node = self.node
        if turn != self._turn:
            return
        if next_ms is None or next_ms <= node.now_ms() or node.lease.shared:
            try:
                with patch.object(node.engine, "catalog", self._let_others_overtake):
                    next_ms = node.services.firings.fire()
            except Unavailable:
                self.well_since_ms = node.world.now_ms
                self.wake(TROUBLE_PAUSE_S * 1000)
                raise
        if next_ms is not None:
            self.wake(min(next_ms - node.now_ms(), SWEEP_INTERVAL_MS), next_ms)
        elif node.lease.shared:
            self.wake(SWEEP_INTERVAL_MS)

    def _let_others_overtake(self):
        """A node reads its catalog after it has found a firing due, and before it commits it."""
        for other in self.node.site.nodes:
            if other is not self.node and other.responsive and other.world.happens(0.5):
                other.world.note(other, "overtakes", self.node)
                other.do(other.services.firings.fire)
        return CATALOG


class Threads:
    """Gives each life of a party's nodes its thread, and wakes it on the real signal."""

    def __init__(self, world, site):
        self._world, self._site, self._by_number = world, site, {}
        world.observers.append(self._look)

    def _look(self):
        for node in self._site.nodes:
            thread = self._by_number.get(node.number)
            if thread is None or thread.node is not node:
                thread = self._by_number[node.number] = Thread(node)
            if node.store.signals.schedules.is_set():
                thread.wake()
            if not node.responsive or self._site.disk.full:
                thread.well_since_ms = self._world.now_ms

    def disturb(self):
        for thread in self._by_number.values():
            thread.well_since_ms = self._world.now_ms

    def caught_up(self):
        """A node that can have no excuse for a firing that is due, if there is one."""
        since_ms = self._world.now_ms - CAUGHT_UP_MS
        return next((each.node for each in self._by_number.values() if each.well_since_ms <= since_ms), None)


class _Watchman(Watchman):
    """Also waits for the schedules' end, and has the parties agree on their jobs."""

    def unfinished(self):
        return super().unfinished() if self._world.wound_up else "the schedules still fire"

    def at_rest(self, acknowledged):
        super().at_rest({**acknowledged, **self._world.scheduled})


class ScheduledWorld(World):
    """All the usual users and faults, and three schedules: every few seconds, nightly, and on uploads."""

    def __init__(self, seed):
        super().__init__(seed)
        self.watchman, self.site = _Watchman(self), self._any_site()
        if self.happens(0.5):
            self.site.nodes, self.site.disk.may_lose_power = [None, None], False
        self._night_ms, self._period_s = self.chance.choice(NIGHTS), self.chance.choice([1, 2, 3])
        self.site.skew_ms = self._night_ms - self.chance.randint(500, 6000) - EPOCH_MS
        self.scheduled, self.wound_up = {}, False
        self._concluded, self._last_job, self._changes = set(), {}, None
        self._fired_ms = dict.fromkeys(("often", "nightly"), self._clock_ms())

    def _clock_ms(self):
        return EPOCH_MS + self.now_ms + self.site.skew_ms

    def _newest(self, name, at_ms):
        """The last moment of a schedule up to then, worked out without the product."""
        if name == "often":
            return at_ms - at_ms % (self._period_s * 1000)
        return self._night_ms if self._night_ms <= at_ms else 0

    def _plan_faults(self):
        chance, services = self.chance, self.site.nodes[0].services
        members = list(dict.fromkeys([self.site.id, self._any_site().id]))
        for name, when in {
            "often": {"cron": f"*/{self._period_s} * * * * *", "timezone": "Europe/Berlin"},
            "nightly": {"cron": "30 2 * * *", "timezone": "Europe/Berlin"},
            "uploads": {"on_upload": "new/*"},
        }.items():
            self._spec = add_schedule(services, name, members, chance.choice([5, 300, 2500]), **when)
        self._threads = Threads(self, self.site)
        self.observers.append(self._check_commits)
        for number in range(chance.randint(0, 4)):
            self.after(chance.uniform(0, FAULTS_END_MS), self._upload, f"new/t{number}")
        for _ in range(chance.randint(0, 3)):
            # An hour ahead is the second 02:30 of the night that has two.
            self.after(chance.uniform(0, FAULTS_END_MS), self._jump, chance.choice([-7000, 7000, HOUR_MS]))
        self._check_none_is_lost()
        super()._plan_faults()

    def _upload(self, table):
        if (node := self.chance.choice(self.site.nodes)).responsive:
            self.note("a user at", node, "uploads", table)
            node.do(upload, node.services, table)

    def _jump(self, by_ms):
        self.note("the clock of", self.site.id, "jumps by", by_ms)
        set_clock(self, self.site, self._clock_ms() + by_ms)
        self._threads.disturb()

    def _strike(self, site=None):
        skew_ms = self.site.skew_ms
        super()._strike(site)
        if self.site.skew_ms != skew_ms:
            self._threads.disturb()

    def _check_commits(self):
        disk = self.site.disk
        if self._changes == disk.sql.total_changes:
            return
        self._changes = disk.sql.total_changes
        firings = disk.rows(FIRINGS)
        jobs = disk.rows(
            "SELECT job_id FROM job WHERE initiator = ? AND experiment IN (SELECT name FROM schedule)",
            self.site.id,
        )
        started = sorted(job_id for *_, job_id, _ in firings if job_id)
        require(
            started == sorted(job_id for (job_id,) in jobs), f"firings have {started}, and jobs are {jobs}"
        )
        entries = disk.rows("SELECT details FROM audit_entry WHERE action = 'table.upload'")
        uploads = sorted(json.loads(details)["version"] for (details,) in entries)
        owed = sorted(row[4] for row in firings if row[4])
        require(owed == uploads, f"the uploads {uploads} have the firings {owed}")
        for firing_id, name, due_ms, table, _, outcome, job_id, reason in firings:
            if outcome != "owed" and firing_id not in self._concluded:
                self._concluded.add(firing_id)
                self.note("schedule", name, "fires for", due_ms, table, outcome, job_id, reason)
                if table is None:
                    self._check_time(name, due_ms)
                self._check_outcome(name, due_ms, table, outcome, job_id)

    def _check_time(self, name, due_ms):
        require(due_ms > self._fired_ms[name], f"{name} fires again for {due_ms}")
        require(due_ms == self._newest(name, self._clock_ms()), f"{name} fires for {due_ms}, not the newest")
        self._fired_ms[name] = due_ms

    def _check_outcome(self, name, due_ms, table, outcome, job_id):
        rows = self.site.disk.rows
        live = rows("SELECT job_id FROM job WHERE job_id = ? AND ended_ms IS NULL", self._last_job.get(name))
        require(outcome == ("skipped" if live else "started"), f"{name} is {outcome}; live jobs: {live}")
        if job_id:
            self._last_job[name] = job_id
            self.scheduled[job_id] = Submitted(self._spec, self.site.id, sound=False)
            [(text,)] = rows("SELECT text FROM spec WHERE job_id = ?", job_id)
            time, _, its_table = json.loads(text)["params"]["firing"].partition(" ")
            told = (ms_of(time), its_table or None)
            require(told == (due_ms - due_ms % 1000, table), f"job {job_id} of {name} is for {told}")

    def _check_none_is_lost(self):
        """More often than any schedule fires, so that a later firing cannot hide a lost one."""
        if node := self._threads.caught_up():
            for name, fired_ms in self._fired_ms.items():
                due_ms = self._newest(name, self._clock_ms() - 10)
                require(due_ms <= fired_ms, f"{name} has not fired for {due_ms}, though {node} is well")
            if self.now_ms > FAULTS_END_MS + CAUGHT_UP_MS:
                owed = self.site.disk.rows("SELECT upload FROM firing WHERE outcome = 'owed'")
                require(not owed, f"the uploads {owed} never fire")
                paused = [node.do(schedules.pause, node.store, name, "admin") for name in self._fired_ms]
                self.wound_up = all(paused)
        if not self.wound_up:
            self.after(400, self._check_none_is_lost)
