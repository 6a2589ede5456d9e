"""The socket between the server and one forked child.

Requests go down pickled, since the child trusts its server. Events come up as lines of JSON, since the child
runs users' code.
"""

import json
import pickle
import select
import socket
import threading
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fedsched.worker.engine import TaskInputs


@dataclass(frozen=True)
class Source:
    """Where a user's components are: a file, or else the name and target of an entry point."""

    label: str
    file: Path | None = None
    entry_point: str = ""


# In each request, a source of None stands for the built-in components.
@dataclass(frozen=True)
class RunTask:
    source: Source | None
    order: TaskInputs


@dataclass(frozen=True)
class Describe:
    source: Source | None


@dataclass(frozen=True)
class CheckParameters:
    source: Source | None
    uses: list[tuple[str, str, dict[str, Any]]]


class Wire:
    """Any thread may write. One thread at a time reads."""

    def __init__(self, connection: socket.socket) -> None:
        self._socket = connection
        self._writing = threading.Lock()
        self._unread = bytearray()
        self._poll = select.poll()
        self._poll.register(connection, select.POLLIN)

    def send_request(self, request: object) -> None:
        """If the child has gone, its exit says why."""
        data = pickle.dumps(request)
        with self._writing, suppress(OSError):
            self._socket.sendall(len(data).to_bytes(8, "little") + data)

    def read_request(self) -> Any:
        size = int.from_bytes(self._socket.recv(8, socket.MSG_WAITALL), "little")
        data = bytearray()
        while len(data) < size and (chunk := self._socket.recv(size - len(data))):
            data += chunk
        return pickle.loads(data)

    def send_event(self, *event: Any) -> None:
        line = json.dumps(event).encode() + b"\n"
        with self._writing:
            self._socket.sendall(line)

    def read_events(self) -> list[list[Any]] | None:
        """The events that one read completes. None once the child has gone."""
        try:
            chunk = self._socket.recv(1 << 16)
        except ConnectionError:
            return None
        if not chunk:
            return None
        self._unread += chunk
        if b"\n" not in chunk:
            return []
        *lines, self._unread = self._unread.split(b"\n")
        return [json.loads(line) for line in lines]

    def readable(self, timeout_s: float) -> bool:
        return bool(self._poll.poll(max(0.0, timeout_s) * 1000))

    def hang_up(self) -> None:
        """What has arrived can still be read."""
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        with self._writing:
            self._socket.close()
