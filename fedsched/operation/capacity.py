"""How many cores a party has. Nothing here blocks, so it may be asked inside a transaction."""

import os
from collections.abc import Callable

LOCAL_CORES_MIN = 8


class Capacity:
    """`setting` is the party's `cores`, where 0 means that none is set."""

    def __init__(self, setting: int) -> None:
        self._setting = setting
        self._local = setting or max(LOCAL_CORES_MIN, os.cpu_count() or 1)
        self._peak = 0
        self.cluster_cpus: Callable[[], int] | None = None  # Set by the server, if tasks run on a cluster.

    def now(self) -> int:
        if self.cluster_cpus is None:
            return self._local
        cpus = self.cluster_cpus()
        self._peak = max(self._peak, cpus)
        return min(cpus, self._setting or cpus)

    def exceeded_by(self, need: int) -> int | None:
        """The most that the party can have, if `need` is more. A job waits for a cluster that has shrunk."""
        most = max(self.now(), self._setting or self._peak)
        return most if 0 < most < need else None
