"""The program that holds a server's connection to Ray. `engine` is its other end, and it ends with that."""

import itertools
import os
import socket
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fedsched.core.tasks import TaskKey
from fedsched.worker.engine import TaskInputs
from fedsched.worker.on_ray.joining import join

if TYPE_CHECKING:
    from fedsched.worker.on_ray.nodes import Nodes
    from fedsched.worker.on_ray.remote_task import RemoteTask

REFRESH_INTERVAL_S = 1.0
PROBE_WAIT_S = 5.0


class _Driver:
    """Runs the server's commands on the cluster, and sends back each task's events."""

    def __init__(self, server: Connection, address: str, components: Path, grace_s: float) -> None:
        self._server = server
        self._address = address
        self._components = components
        self._grace_s = grace_s
        self._telling = threading.Lock()
        self._serials = itertools.count()
        self._nodes: Nodes | None = None
        self._tasks: dict[TaskKey, RemoteTask] = {}

    def run(self) -> None:
        self._spawn(self._watch)
        with suppress(EOFError, OSError):
            while True:
                match self._server.recv():
                    case ("start", inputs):
                        self._start(inputs)
                    case ("stop", key) if task := self._tasks.get(key):
                        task.stop()
                    case ("wake", key, ended) if task := self._tasks.get(key):
                        task.wake(ended)
        if self._nodes is not None:
            self._nodes.close()

    def _spawn(self, work: Callable[[], None]) -> None:
        def guarded() -> None:
            try:
                work()
            except BaseException as error:
                self._tell("failed", None, str(error) or repr(error))
                os._exit(1)

        threading.Thread(target=guarded, daemon=True).start()

    def _tell(self, kind: str, key: TaskKey | None, *details: Any) -> None:
        with self._telling, suppress(OSError):
            self._server.send((kind, key, *details))

    def _watch(self) -> None:
        host, _, port = self._address.rpartition(":")
        # Ray would try for many minutes, and not say why.
        socket.create_connection((host.strip("[]"), int(port)), PROBE_WAIT_S).close()
        join(self._address, {})
        from fedsched.worker.on_ray.nodes import Nodes

        self._nodes = Nodes(self._grace_s)
        while True:
            self._tell("cpus", None, self._nodes.refresh())
            time.sleep(REFRESH_INTERVAL_S)

    def _start(self, inputs: TaskInputs) -> None:
        from fedsched.worker.on_ray.remote_task import RemoteTask

        def tell(kind: str, *details: Any) -> None:
            self._tell(kind, inputs.key, *details)

        assert self._nodes is not None
        task = self._tasks[inputs.key] = RemoteTask(
            next(self._serials), inputs, self._nodes, self._components, tell
        )
        self._spawn(partial(self._run_task, inputs.key, task))

    def _run_task(self, key: TaskKey, task: "RemoteTask") -> None:
        outcome = task.run()
        del self._tasks[key]
        self._tell("exit", key, outcome)


if __name__ == "__main__":
    descriptor, address, components, grace_s = sys.argv[1:]
    try:
        _Driver(Connection(int(descriptor)), address, Path(components), float(grace_s)).run()
    finally:
        os._exit(0)  # Ray then ends this driver's actors, and frees its CPUs.
