"""Tasks that only take time."""

from fedsched.core.spec.catalog import Catalog, ComponentInfo, ParameterInfo
from fedsched.core.tasks import TaskKey
from fedsched.worker.engine import Metric, Outcome
from tests.simulator.consent import TABLE

_PARAMETERS = tuple(
    ParameterInfo(name, "int", False, 0) for name in ("ms", "fail_versions", "talks", "unstorable")
)
_TABLE = ParameterInfo("table", "str", False, TABLE, is_table=True)
_OPTIONAL = ("host", "site")
CATALOG = Catalog(
    {
        "work": ComponentInfo("work", "digest", parameters=_PARAMETERS, talks=(), reveals={}),
        "read": ComponentInfo(
            "read", "digest", parameters=(*_PARAMETERS, _TABLE), reveals={}, optional=_OPTIONAL
        ),
        "pool": ComponentInfo("pool", "digest", parameters=_PARAMETERS, reveals={}, optional=_OPTIONAL),
        "join": ComponentInfo("join", "digest", parameters=_PARAMETERS, reveals={}),
    }
)
# The values of `unstorable`: when a task's first version reports a metric that SQLite cannot take.
AT_ITS_END, WHILE_IT_RUNS = 1, 2
_UNSTORABLE = [Metric("loss", 1.0), Metric("\ud800", 1.0)]


def is_about_unstorable(record):
    """Whether a log record is the server's complaint about that metric."""
    error = record.exc_info and record.exc_info[1]
    return isinstance(error, UnicodeEncodeError) and error.object == _UNSTORABLE[-1].name


class FakeEngine:
    def __init__(self, node):
        self._node = node
        self._world = node.world
        self.running = {}
        self.leases = {}  # The id that the node had when it started each task.
        self.stopping = set()

    def catalog(self):
        return CATALOG

    def check(self, uses):
        return [[] for _ in uses]

    def start(self, order, listener):
        self._world.note(self._node, "starts", *order.key[:4])
        self._world.watchman.task_starts(self._node, order)
        self.running[order.key] = (order, listener)
        self.leases[order.key] = self._node.store.node
        if order.parameters.get("unstorable") == WHILE_IT_RUNS and not order.key.version:
            self._node.after(1, self._report, order.key)
        self._node.after(
            order.parameters.get("ms", 0) * self._world.chance.uniform(0.5, 1.5), self._work_done, order.key
        )

    def _report(self, key):
        if key in self.running:
            self.running[key][1].on_progress(key, None, _UNSTORABLE)

    def _work_done(self, key):
        if key not in self.running:
            return
        order, _ = self.running[key]
        partners = [
            TaskKey(*key[:3], role, party) for role, parties in order.parties.items() for party in parties
        ]
        if order.parameters.get("talks") and not all(
            partner in self._world.watchman.started for partner in partners
        ):
            self._node.after(500, self._work_done, key)  # It is blocked in `recv`.
        else:
            self._exit(
                key,
                "it raised ValueError" if key.version < order.parameters.get("fail_versions", 0) else None,
            )

    def _exit(self, key, error):
        if key in self.running:
            order, listener = self.running.pop(key)
            self._world.note(self._node, "ends", *key[:4], error or "well")
            self._world.watchman.task_ends(key, error)
            spoilt = order.parameters.get("unstorable") == AT_ITS_END and not key.version
            listener.on_exit(key, Outcome(error, metrics=_UNSTORABLE if spoilt else []))

    def stop(self, key):
        self.stopping.add(key)
        self._node.after(self._world.chance.choice([1, 1, 900]), self._exit, key, "it was killed by SIGTERM")

    def wake(self, key):
        pass

    def partners_ended(self, key, seats):
        pass
