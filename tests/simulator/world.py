"""One simulation: parties, a time of faults, and then time to recover."""

import itertools
import logging
import traceback
from dataclasses import astuple, dataclass
from pathlib import Path

from fedsched.settings import Settings
from tests.simulator.disk import Disk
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

    @property
    def any(self):
        return any(astuple(self))


class Site:
    """What a party keeps through crashes."""

    def __init__(self, world, party_id, everyone):
        self._world, self.id, self.disk = world, party_id, Disk()
        self.skew_ms = world.chance.choice([0, 2000, -90_000, 3_600_000])
        self.nodes = [None] * (2 if world.happens(0.12) else 1)
        self.grants = not world.happens(0.1)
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
                        f"INSERT INTO peer_grant ({columns}) VALUES (?, ?, '[]', '[\"*\"]', '[]', 0)",
                        peer,
                        peer,
                    )

    def boot(self, number):
        node = self.nodes[number] = Node(self._world, self, number)
        node.do(node.boot)


class _Errors(logging.Handler):
    """The scheduler survives its own bugs by logging them. Here they must end the run."""

    def emit(self, record):
        raise Violation(logging.Formatter().format(record))


class World(Timeline):
    # Tasks here make no files, so nothing is ever written to it.
    folder = Path("/nonexistent/fedsched")

    def __init__(self, seed):
        super().__init__(seed)
        levels = Faults(
            loss=0.15, repeat=0.3, delay=0.15, crash=0.02, database=0.02, partitions=0.7, kills=0.6
        )
        self.plan_of_faults = Faults(*(level if self.happens(0.4) else 0 for level in astuple(levels)))
        self.faults = Faults()
        self._ids = itertools.count()
        self.network, self.watchman = Network(self), Watchman(self)
        everyone = [f"p{number}" for number in range(self.chance.choice([2, 2, 3, 3, 3, 4, 5, 6, 7]))]
        self.sites = {party_id: Site(self, party_id, everyone) for party_id in everyone}

    def new_id(self):
        return f"i{next(self._ids)}"

    def outage_ms(self):
        return self.chance.choice([20, 20, 1000, 3000, 12_000])

    def run(self):
        logger, errors = logging.getLogger("fedsched"), _Errors(logging.ERROR)
        logger.addHandler(errors)
        logger.propagate = False
        try:
            self._run()
        finally:
            logger.removeHandler(errors)
            logger.propagate = True

    def _run(self):
        self.note(self.plan_of_faults)
        users = Users(self, FAULTS_END_MS)
        for site in self.sites.values():
            for number in range(len(site.nodes)):
                site.boot(number)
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
        ):
            while self.happens(probability):
                self.after(self.chance.uniform(0, FAULTS_END_MS * 0.8), fault)
        for site in self.sites.values():
            if len(site.nodes) > 1 and self.faults.kills:
                self.after(self.chance.uniform(0, FAULTS_END_MS * 0.6), self._strike, site)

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

    def _strike(self, site=None):
        site = site or self.sites[self.chance.choice(sorted(self.sites))]
        node, what = self.chance.choice(site.nodes), self.chance.choice(["kill", "pause", "clock"])
        if what == "clock":
            site.skew_ms += (jump_ms := self.chance.randint(-3000, 3000))
            self.note("the clock of", site.id, "jumps by", jump_ms)
            self.after(
                abs(jump_ms), lambda: [each.store.signals.timer_set(0) for each in site.nodes if each.alive]
            )
        elif what == "pause":
            node.paused_until_ms = max(
                node.paused_until_ms, self.now_ms + self.chance.choice([1000, 9000, 9000])
            )
            self.note(node, "is PAUSED until", node.paused_until_ms)
        else:
            node.crash()


def simulate(seed):
    """Returns the world, and what went wrong in it if anything did."""
    world = World(seed)
    try:
        world.run()
    except Violation as violation:
        return world, str(violation)
    except Exception:
        return world, traceback.format_exc()
    return world, None
