"""Queues requests for peers that have no inbound port, which fetch them by long polling.

Nothing here is stored or trusted. A request is signed before it is queued, its answer is verified by the
caller, and one that gets no answer is retried just as a direct request would be.
"""

import base64
import secrets
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Annotated

from pydantic import BaseModel, Field

from fedsched.core.errors import NotFound, Unavailable
from fedsched.core.protocol.encoding import parse
from fedsched.core.units import format_duration
from fedsched.operation.store import Store
from fedsched.transport.connections import REPLY_BYTES_MAX, SLOWEST_BYTES_PER_S, Answer, SignedRequest
from fedsched.transport.interface import BrokeOff, LinkError

FETCH_PATH = "/party/fetch"
BODY_PATH = "/party/fetch/body"
ANSWER_PATH = "/party/fetch/answer"

HOLD_S = 20.0  # Less than proxies and firewalls allow an idle connection.
HOLD_BUSY_S = 2.0
HELD_PER_PEER_MAX = 4
HELD_MAX = 256
PARCELS_MAX = 64
IN_HAND_MAX = 512
INLINE_BYTES_MAX = 2**16
# Longer than a fetcher's longest pause, so one that is up has called by then.
ABSENCE_S = 2.0

Token = Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]{1,64}$")]
Headers = Annotated[
    dict[
        Annotated[str, Field(pattern=r"^[a-z-]{1,40}$")],
        Annotated[str, Field(pattern=r"^[ -~]*$", max_length=4000)],
    ],
    Field(max_length=20),
]


class Fetch(BaseModel):
    """The body of a long poll. `in_hand` lists the parcels that the caller is still working on."""

    fetcher: Token  # Names the caller's node, and is the same across its restarts.
    in_hand: list[Token] = Field(default=[], max_length=IN_HAND_MAX)


class RequestHead(BaseModel):
    """All but the body of a signed request that travels inside another."""

    path: str = Field(pattern=r"^/(party|initiator|tracker)/[!-~]*$", max_length=1000)
    query: str = Field(pattern=r"^[!-~]*$", max_length=4000)
    headers: Headers


class Parcel(RequestHead):
    """A queued request, as it is handed to the peer that fetches it."""

    id: Token
    size: int = Field(ge=0)
    body: str | None = Field(default=None, description="In base64. A large one is asked for apart.")


class Fetched(BaseModel):
    """The reply to a long poll."""

    nodes: list[Token] = Field(max_length=32, description="The caller holds a request open to each.")
    parcels: list[Parcel] = Field(default=[], max_length=PARCELS_MAX)


class AnswerHead(BaseModel):
    """The first line of an answer. Its content follows."""

    status: int
    headers: Headers


def read_answer(framed: bytes) -> Answer:
    first_line, _, content = framed.partition(b"\n")
    head = parse(AnswerHead, first_line)
    return Answer(head.status, head.headers, content)


class TooManyFetches(Exception):
    """The limit on open long polls is reached."""


@dataclass
class _Waiting:
    """A queued request whose sender is waiting for the answer."""

    request: SignedRequest
    size: int
    alive_s: float
    fetcher: str | None = None
    opened: bool = False
    answer_s: float = 0  # The time allowed for an answer that has begun to arrive.
    answer: Answer | None = None
    finished: threading.Event = field(default_factory=threading.Event)


@dataclass
class _PeerQueue:
    """One peer's queued requests and open long polls."""

    waiting: dict[str, _Waiting] = field(default_factory=dict)
    held: dict[str, object] = field(default_factory=dict)  # By fetcher: its newest fetch.
    seen_s: float = 0


class RequestQueues:
    """Hands each queued request to its peer's long poll, and the peer's answer back to the sending thread."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._queues: dict[str, _PeerQueue] = {}
        self._lock = threading.Lock()

    def exchange(self, peer: str, request: SignedRequest, timeout_s: float) -> Answer:
        me, began_s, parcel_id = self._store.party_id, time.monotonic(), secrets.token_urlsafe(12)
        waiting = _Waiting(request, request.size, began_s)
        last_s = began_s + timeout_s + waiting.size / SLOWEST_BYTES_PER_S
        remedy = (
            f"Ask party {peer} whether its server is up; `fedsched peer check {me}` there says what stops it."
        )
        with self._lock:
            queue = self._queues.setdefault(peer, _PeerQueue())
            queue.waiting[parcel_id] = waiting
        self._wake(peer)
        try:
            while not waiting.finished.wait(min(timeout_s, ABSENCE_S) / 8):
                now_s = time.monotonic()
                late = now_s > min(waiting.alive_s + timeout_s, last_s) + waiting.answer_s
                absent = not queue.held and now_s - max(began_s, queue.seen_s) > ABSENCE_S
                if waiting.fetcher is None and (absent or late):
                    raise LinkError(f"it has no inbound port, and is not fetching from party {me}", remedy)
                if late:
                    raise LinkError(
                        f"it has no inbound port, and left a request unanswered for {format_duration(timeout_s)}",
                        remedy,
                    )
        finally:
            with self._lock:
                del queue.waiting[parcel_id]
        if waiting.answer is None:
            raise BrokeOff(f"it has no inbound port, and its connection to party {me} broke off", remedy)
        return waiting.answer

    def fetch(
        self, peer: str, fetch: Fetch, hold_s: float, still_trusted: Callable[[], bool]
    ) -> list[Parcel]:
        """Returns as soon as there is something to take."""
        signals, poll = self._store.signals, object()
        queue = self._enter(peer, fetch, poll)
        deadline = time.monotonic() + (min(hold_s, HOLD_BUSY_S) if fetch.in_hand else hold_s)
        try:
            with signals.watching(_topic(peer)) as changed:
                while True:
                    changed.clear()
                    if signals.closed:
                        raise Unavailable(f"Party {self._store.party_id} is shutting down.")
                    if not still_trusted():
                        return []
                    with self._lock:
                        if queue.held.get(fetch.fetcher) is not poll:
                            return []
                        parcels = _take(queue, fetch.fetcher)
                    if parcels or not changed.wait(max(0.0, deadline - time.monotonic())):
                        return parcels
        finally:
            with self._lock:
                queue.seen_s = time.monotonic()
                if queue.held.get(fetch.fetcher) is poll:
                    del queue.held[fetch.fetcher]

    def _enter(self, peer: str, fetch: Fetch, poll: object) -> _PeerQueue:
        with self._lock:
            queue = self._queues.setdefault(peer, _PeerQueue())
            superseding = fetch.fetcher in queue.held
            held = sum(len(each.held) for each in self._queues.values())
            if not superseding and (len(queue.held) >= HELD_PER_PEER_MAX or held >= HELD_MAX):
                raise TooManyFetches
            queue.held[fetch.fetcher] = poll
            for parcel_id, waiting in queue.waiting.items():
                if waiting.fetcher == fetch.fetcher and parcel_id not in fetch.in_hand:
                    waiting.finished.set()  # It was lost on the way, or its answer was.
                elif waiting.fetcher == fetch.fetcher and waiting.size > INLINE_BYTES_MAX:
                    waiting.alive_s = time.monotonic()
        if superseding:
            self._wake(peer)
        return queue

    def open_body(self, peer: str, parcel_id: str) -> SignedRequest:
        """Gives out a large body only once, so a peer cannot start more downloads than there are requests for it."""
        with self._lock:
            waiting = self._find(peer, parcel_id)
            if waiting.opened:
                raise NotFound("That body has been taken.")
            waiting.opened = True
            return waiting.request

    def answer(self, peer: str, parcel_id: str, size: int, read: Callable[[], Answer]) -> None:
        with self._lock:
            waiting = self._find(peer, parcel_id)
        waiting.answer_s = min(size, REPLY_BYTES_MAX) / SLOWEST_BYTES_PER_S
        try:
            waiting.answer = read()
        finally:
            waiting.finished.set()

    def _find(self, peer: str, parcel_id: str) -> _Waiting:
        if (waiting := self._queues.get(peer, _PeerQueue()).waiting.get(parcel_id)) is None:
            raise NotFound("No such request is waiting.")
        return waiting

    def _wake(self, peer: str) -> None:
        self._store.signals.notify(_topic(peer))


def _topic(peer: str) -> str:
    """The signal that a long poll waits on. It is used like a job's, so that a shutdown ends the wait. No job has this id."""
    return f"/fetch/{peer}"


def _take(queue: _PeerQueue, fetcher: str) -> list[Parcel]:
    parcels: list[Parcel] = []
    for parcel_id, waiting in queue.waiting.items():
        if waiting.fetcher is None and len(parcels) < PARCELS_MAX:
            waiting.fetcher, request = fetcher, waiting.request
            inline = request.body if waiting.size <= INLINE_BYTES_MAX else None
            parcels.append(
                Parcel(
                    id=parcel_id,
                    path=request.path,
                    query=request.query,
                    headers=dict(request.headers),
                    size=waiting.size,
                    body=None if inline is None else base64.b64encode(inline).decode(),
                )
            )
    return parcels
