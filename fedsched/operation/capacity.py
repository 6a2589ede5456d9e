"""How many cores a party has. Nothing here blocks, so it may be asked inside a transaction."""

import os
from collections.abc import Callable

LOCAL_CORES_MIN = 8


class Capacity:
    """Counts the cores. `setting` is the party's `cores` or 0, and `cluster_cpus` is given if tasks run on Ray."""

    def __init__(self, setting: int, cluster_cpus: Callable[[], int] | None = None) -> None:
        self._setting = setting
        self._local = setting or max(LOCAL_CORES_MIN, os.cpu_count() or 1)
        self._peak = 0
        self._cluster_cpus = cluster_cpus

    def now(self) -> int:
        if self._cluster_cpus is None:
            return self._local
        cpus = self._cluster_cpus()
        self._peak = max(self._peak, cpus)
        return min(cpus, self._setting or cpus)

    def exceeded_by(self, need: int) -> int | None:
        """The most that the party can have, if `need` is more. A job waits for a cluster that has shrunk."""
        most = max(self.now(), self._setting or self._peak)
        return most if 0 < most < need else None
