"""Tasks that only take time."""

from fedsched.core.spec.catalog import Catalog, ComponentInfo, ParameterInfo
from fedsched.core.tasks import TaskKey
from fedsched.worker.engine import Outcome

_PARAMETERS = tuple(ParameterInfo(name, "int", False, 0) for name in ("ms", "fail_versions", "talks"))
CATALOG = Catalog({"work": ComponentInfo("work", "digest", parameters=_PARAMETERS, talks=(), reveals={})})


class FakeEngine:
    def __init__(self, node):
        self._node = node
        self._world = node.world
        self.running = {}

    def catalog(self):
        return CATALOG

    def check(self, uses):
        return [[] for _ in uses]

    def start(self, order, listener):
        self._world.note(self._node, "starts", *order.key[:4])
        self._world.watchman.task_starts(self._node, order)
        self.running[order.key] = (order, listener)
        self._node.after(
            order.parameters.get("ms", 0) * self._world.chance.uniform(0.5, 1.5), self._work_done, order.key
        )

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
            _, listener = self.running.pop(key)
            self._world.note(self._node, "ends", *key[:4], error or "well")
            self._world.watchman.task_ends(key, error)
            listener.on_exit(key, Outcome(error))

    def stop(self, key):
        self._node.after(self._world.chance.choice([1, 1, 900]), self._exit, key, "it was killed by SIGTERM")

    def wake(self, key):
        pass

    def partners_ended(self, key, seats):
        pass
