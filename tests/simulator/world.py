"""One simulation: parties, a time of faults, and then time to recover."""

import itertools
import logging
import shutil
import tempfile
import traceback
import uuid
from contextlib import contextmanager
from dataclasses import astuple, dataclass
from pathlib import Path

from fedsched.core.errors import FedschedError, Unavailable
from fedsched.db.models import StoredTable
from fedsched.db.prepared import insert
from fedsched.home import DataFolder
from fedsched.settings import Settings
from tests.simulator.consent import TABLE
from tests.simulator.disk import Disk
from tests.simulator.engine import is_about_unstorable
from tests.simulator.network import Network
from tests.simulator.node import Node
from tests.simulator.timeline import Timeline, Violation, require
from tests.simulator.users import Users
from tests.simulator.watchman import Watchman

FAULTS_END_MS = 10_000
RECOVERY_MS = 120_000
EVENTS_MAX = 200_000


@dataclass
class Faults:
    """How likely each is: for a request or reply, for a commit, or in a whole run."""

    loss: float = 0
    repeat: float = 0
    delay: float = 0
    crash: float = 0
    database: float = 0
    partitions: float = 0
    kills: float = 0
    pauses: float = 0
    power_cuts: float = 0
    full_disks: float = 0

    @property
    def any(self):
        return any(astuple(self))


class Site:
    """What a party keeps through crashes."""

    def __init__(self, world, party_id, everyone):
        self._world, self.id, self.disk = world, party_id, Disk()
        self.skew_ms = world.chance.choice([0, 2000, -90_000, 3_600_000])
        self.nodes = [None] * (2 if world.happens(0.25 if world.plan_of_faults.pauses else 0.08) else 1)
        # Several nodes share a MySQL server, which syncs every commit.
        self.disk.may_lose_power = bool(world.plan_of_faults.power_cuts) and len(self.nodes) == 1
        self.grants = not world.happens(0.5 if world.has_tables else 0.1)
        self.uploads = 0
        self.settings = Settings(
            party_id=party_id,
            url="http://simulated.invalid",
            cores=world.chance.randint(3, 5),
            peer_cores=3 if world.happens(0.15) else 0,
            reports="poll" if world.happens(0.05) else "push",
            fan_out="serial",
            heartbeat=3,
            poll_interval=1,
            peer_timeout=world.chance.choice([8, 600]),
        )
        for peer in everyone:
            if peer != party_id:
                self.disk.rows(
                    "INSERT INTO peer (party_id, url, public_key, added_ms) VALUES (?, '', '', 0)", peer
                )
                if self.grants:
                    columns = "id, peer, tables, components, show, created_ms"
                    self.disk.rows(
                        f"INSERT INTO peer_grant ({columns}) VALUES (?, ?, '[\"*\"]', '[\"*\"]', '[]', 0)",
                        peer,
                        peer,
                    )

    def boot(self, number):
        node = self.nodes[number] = Node(self._world, self, number)
        node.do(node.boot)

    def table_version(self):
        return self.disk.rows("SELECT MAX(version) FROM stored_table")[0][0]

    def upload(self, database):
        """Adds or replaces the party's one table. Its file holds its version."""
        self.uploads += 1
        version, folder = f"v{self.uploads}", DataFolder(self._world.folder / self.id).tables
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"{version}.arrow").write_text(version)
        facts = {"rows": 1000, "columns": [], "id_column": "id", "size_bytes": len(version), "created_ms": 0}
        with database.write():
            StoredTable.delete().execute()
            insert(StoredTable, [{"name": TABLE, "version": version, **facts}])

    def approve(self, services, job_id):
        with self._consenting(job_id, 0):
            services.approvals.approve(job_id)

    def rerun(self, services, job_id, step, parameters, without=()):
        with self._consenting(job_id, 1):
            services.reruns.rerun(job_id, step, parameters, [], without=without)

    @contextmanager
    def _consenting(self, job_id, runs_ahead):
        """What is refused is no consent. What meets an outage may have taken effect."""
        given = self._world.watchman.consent.given
        query = "SELECT run FROM job WHERE job_id = ?"
        runs = self.disk.rows(query, job_id)
        new = {(self.id, job_id, run + runs_ahead) for (run,) in runs} - given
        given |= new
        try:
            yield
        except FedschedError as error:
            if not isinstance(error, Unavailable) and self.disk.rows(query, job_id) == runs:
                given -= new
            raise


class _Errors(logging.Handler):
    """The scheduler survives its own bugs by logging them. Here they must end the run."""

    def emit(self, record):
        if not is_about_unstorable(record):
            raise Violation(logging.Formatter().format(record))


class World(Timeline):
    def __init__(self, seed):
        super().__init__(seed)
        # Tasks here make no files, so it exists only if there are tables.
        self.folder = Path(tempfile.gettempdir(), f"fedsched-simulated-{uuid.uuid4().hex}")
        self.has_tables = self.happens(0.25)
        self.has_quorums = seed % 3 == 2
        levels = Faults(
            loss=0.15,
            repeat=0.3,
            delay=0.15,
            crash=0.02,
            database=0.02,
            partitions=0.7,
            kills=0.6,
            pauses=0.6,
            power_cuts=0.6,
            full_disks=0.5,
        )
        self.plan_of_faults = Faults(*(level if self.happens(0.4) else 0 for level in astuple(levels)))
        self.faults = Faults()
        self._ids = itertools.count()
        self.network, self.watchman = Network(self), Watchman(self)
        sizes = [3, 4, 4, 5, 6] if self.has_quorums else [2, 2, 3, 3, 3, 4, 5, 6, 7]
        everyone = [f"p{number}" for number in range(self.chance.choice(sizes))]
        self.sites = {party_id: Site(self, party_id, everyone) for party_id in everyone}
        if seed % 5 == 3:
            *others, relay = everyone
            self.network.relays = {frozenset((others[0], other)): relay for other in others[1:]}

    def new_id(self):
        return f"i{next(self._ids)}"

    def outage_ms(self):
        return self.chance.choice([20, 20, 1000, 3000, 12_000])

    def run(self):
        logger, errors = logging.getLogger("fedsched"), _Errors(logging.ERROR)
        logger.addHandler(errors)
        level, logger.propagate = logger.level, False
        logger.setLevel(logging.ERROR)
        try:
            self._run()
        finally:
            logger.removeHandler(errors)
            logger.setLevel(level)
            logger.propagate = True
            shutil.rmtree(self.folder, ignore_errors=True)
            for site in self.sites.values():
                site.disk.recycle()

    def _run(self):
        self.note(self.plan_of_faults)
        users = Users(self, FAULTS_END_MS)
        for site in self.sites.values():
            for number in range(len(site.nodes)):
                site.boot(number)
            if self.has_tables:
                site.upload(site.nodes[0].store.db)
            if not site.grants:
                users.look_at_inbox(site)
        self._plan_faults()
        self._pulse()
        checked_ms = -1000
        for _ in range(EVENTS_MAX):
            self.step()
            if self.now_ms > FAULTS_END_MS and not users.planned and self.now_ms - checked_ms >= 1000:
                checked_ms = self.now_ms
                if (unfinished := self.watchman.unfinished()) is None:
                    self.watchman.at_rest(users.acknowledged)
                    return
                require(
                    self.now_ms < FAULTS_END_MS + RECOVERY_MS, f"long after the faults ended, {unfinished}"
                )
        raise Violation("the parties never stop talking")

    def _pulse(self):
        self.after(1000, self._pulse)

    def _plan_faults(self):
        self.faults = self.plan_of_faults
        self.after(FAULTS_END_MS, setattr, self, "faults", Faults())
        for probability, fault in (
            (self.faults.partitions, self._partition),
            (self.faults.kills, self._strike),
            (self.faults.pauses, self._pause),
            (self.faults.power_cuts, self._cut_power),
            (self.faults.full_disks, self._fill_disk),
        ):
            while self.happens(probability):
                self.after(self.chance.uniform(0, FAULTS_END_MS * 0.8), fault)
        for site in self.sites.values():
            if len(site.nodes) > 1 and self.faults.kills:
                self.after(self.chance.uniform(0, FAULTS_END_MS * 0.6), self._strike, site)
            if len(site.nodes) > 1 and self.faults.pauses:
                self.after(self.chance.uniform(0, FAULTS_END_MS * 0.6), self._pause, site)

    def _partition(self):
        one, *others = self.chance.sample(sorted(self.sites), self.chance.randint(2, len(self.sites)))
        links = {(one, other) for other in others}
        links = self.chance.choice(
            [links, {link[::-1] for link in links}, links | {link[::-1] for link in links}]
        )
        self.note("CUT", sorted(links))
        self.network.cut |= links
        self.after(self.outage_ms(), self._mend, links)

    def _mend(self, links):
        self.note("MENDED", sorted(links))
        self.network.cut -= links

    def _any_site(self):
        return self.sites[self.chance.choice(sorted(self.sites))]

    def _pause(self, site=None):
        """A node that runs tasks, if there is one: they are what a pause leaves behind."""
        nodes = (site or self._any_site()).nodes
        node = self.chance.choice([each for each in nodes if each.engine.running] or nodes)
        node.paused_until_ms = max(node.paused_until_ms, self.now_ms + self.chance.choice([1000, 6500, 9000]))
        self.note(node, "is PAUSED until", node.paused_until_ms)

    def _cut_power(self):
        """Waits for a party with commits to lose."""
        if sites := [site for site in self.sites.values() if site.disk.synced is not None]:
            self.chance.choice(sites).nodes[0].crash()
        elif self.faults.power_cuts:
            self.after(40, self._cut_power)

    def _fill_disk(self):
        self.fill_disk(self._any_site(), self.outage_ms())

    def fill_disk(self, site, for_ms):
        def free():
            self.note("the disk of", site.id, "has room again")
            site.disk.full -= 1

        self.note("the disk of", site.id, "is FULL")
        site.disk.full += 1
        self.after(for_ms, free)

    def _strike(self, site=None):
        site = site or self._any_site()
        if self.happens(0.4):
            site.skew_ms += (jump_ms := self.chance.randint(-3000, 3000))
            self.note("the clock of", site.id, "jumps by", jump_ms)
            self.after(
                abs(jump_ms), lambda: [each.store.signals.timer_set(0) for each in site.nodes if each.alive]
            )
        else:
            self.chance.choice(site.nodes).crash()


def simulate(seed, kind=World):
    """Returns the world, and what went wrong in it if anything did."""
    world = kind(seed)
    try:
        world.run()
    except Violation as violation:
        return world, str(violation)
    except Exception:
        return world, traceback.format_exc()
    return world, None
