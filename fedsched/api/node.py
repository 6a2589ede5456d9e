"""What the routes work on."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from flask import current_app, request

from fedsched.core.errors import Invalid
from fedsched.scheduler.daemon import Daemon
from fedsched.scheduler.party import Party
from fedsched.scheduler.peer_check import PeerChecker
from fedsched.scheduler.transport import HttpTransport
from fedsched.trust.identity import Identity
from fedsched.trust.rates import RateLimit
from fedsched.trust.task_tokens import TaskTokens

THREADS = 128
# Requests that wait may take only this many of the threads, so that peers always find one.
WAITERS_MAX = 80
CHUNK_BYTES = 2**20


@dataclass
class Node:
    party: Party
    daemon: Daemon
    identity: Identity
    transport: HttpTransport
    checker: PeerChecker
    home_token: str
    exports: Path
    rates: RateLimit = field(default_factory=RateLimit)
    _waiters: threading.Semaphore = field(default_factory=lambda: threading.Semaphore(WAITERS_MAX))

    @property
    def task_tokens(self) -> TaskTokens:
        return TaskTokens(self.identity.party_id, self.home_token)

    @contextmanager
    def may_wait(self, patience_s: float = 0) -> Iterator[bool]:
        allowed = self._waiters.acquire(timeout=patience_s)
        try:
            yield allowed
        finally:
            if allowed:
                self._waiters.release()


def node() -> Node:
    found: Node = current_app.extensions["fedsched"]
    return found


def party() -> Party:
    return node().party


def body_chunks() -> Iterator[bytes]:
    """A body of any size. It raises at the end if the sender broke off, so half an upload is never kept."""
    stream, received = request.environ["wsgi.input"], 0
    try:
        while chunk := stream.read(CHUNK_BYTES):
            received += len(chunk)
            yield chunk
        whole = request.content_length in (None, received)
    except OSError:
        whole = False
    if not whole:
        raise Invalid("The request's body was cut short.", "Send it again.")
