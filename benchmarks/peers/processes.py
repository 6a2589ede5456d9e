"""Starts a peer's processes, and waits on conditions while they live."""

import socket
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

import psutil

from benchmarks.peers.errors import PeerError

CLIENTS = 3
# Adds 50 ms on average to jobs of several seconds. Asking more often would take the peer's CPU.
POLL_S = 0.1
PATIENCE_S = 600


class Processes:
    """There is no `stop`: they end with their namespace, where every port is free."""

    def __init__(self) -> None:
        self._started: dict[str, psutil.Popen] = {}

    def start(self, name: str, *command: str | Path) -> psutil.Popen:
        with (Path.home() / f"{name}.log").open("w") as log:
            self._started[name] = psutil.Popen(command, cwd=Path.home(), stdout=log, stderr=subprocess.STDOUT)
        return self._started[name]

    def wait_until(self, what: str, condition: Callable[[], bool]) -> None:
        deadline_s = time.monotonic() + PATIENCE_S
        while not condition():
            for name, process in self._started.items():
                if process.poll() is not None:
                    raise PeerError(f"{name} exited with status {process.returncode} before {what}.")
            if time.monotonic() > deadline_s:
                raise PeerError(f"Gave up after {PATIENCE_S} s of waiting until {what}.")
            time.sleep(POLL_S)

    def wait_for_port(self, port: int) -> None:
        def listens() -> bool:
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", port)) == 0

        self.wait_until(f"port {port} was open", listens)
