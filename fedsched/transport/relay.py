"""Defines what passes through a relay, and limits what relaying costs a party."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

from pydantic import BaseModel, Field

from fedsched.core.names import Id
from fedsched.core.status import Text

RELAY_PATH = "/party/relay"  # From the sender to the relay.
RELAYED_PATH = "/party/relayed"  # From the relay to the recipient.
KEY_PATH = "/party/sealing-key"  # The only request that is relayed unsealed.

WAIT_MAX_S = 60.0
REQUESTS_PER_PEER_MAX = 32
REQUESTS_MAX = 96
BYTES_PER_PEER_MAX = 64 * 2**20
BYTES_MAX = 192 * 2**20
# A request of this size always finds room for its bytes, and waits for no more than this much of each larger one.
SMALL_BYTES = 2**16


class Envelope(BaseModel):
    """The query of a request to or from a relay, which is all that the relay can read."""

    party: Id  # The recipient on the way to the relay, and the sender on the way from it.
    form: Literal["sealed", "plain"]
    wait: float = Field(default=WAIT_MAX_S, gt=0)  # For how many seconds the sender wants an answer.


class Outcome(BaseModel):
    """The recipient's answer, or why there is none."""

    answer: str | None = None  # In base64.
    problem: Text = ""
    remedy: Text = ""


class SealingKey(BaseModel):
    """The X25519 key to which requests for a party are sealed."""

    key: str = Field(pattern=r"^[0-9a-f]{64}$")


class RelayBusy(Exception):
    """A limit on the requests or bytes that are being relayed is reached."""


class RelayLimits:
    """Bounds the threads, the memory and the bandwidth that relaying takes at one node."""

    def __init__(self, bytes_per_s: float) -> None:
        self._bytes_per_s = bytes_per_s
        self._held: list[tuple[str, int, bool]] = []  # Each one's sender, its size, and if it is a request.
        self._due_s: dict[str, float] = {}  # By sender: when its bytes so far will have had their time.
        self._lock = threading.Lock()

    @contextmanager
    def holding(self, peer: str, size: int, *, is_reply: bool = False) -> Iterator[None]:
        """A reply takes room for its bytes, and the thread that its request already has."""
        entry = (peer, size, not is_reply)
        with self._lock:
            own = [each for each in self._held if each[0] == peer]
            for held, requests_max, bytes_max in (
                (own, REQUESTS_PER_PEER_MAX, BYTES_PER_PEER_MAX),
                (self._held, REQUESTS_MAX, BYTES_MAX),
            ):
                too_many = sum(threads for _, _, threads in [*held, entry]) > requests_max
                too_large = sum(taken for _, taken, _ in [*held, entry]) > bytes_max
                if too_many or (too_large and size > SMALL_BYTES):
                    raise RelayBusy
            self._held.append(entry)
        try:
            yield
        finally:
            with self._lock:
                self._held.remove(entry)

    def pace(self, peer: str, size: int) -> None:
        """Waits until the peer's rate allows these bytes. It may save up one second's worth."""
        for start in range(0, size, SMALL_BYTES):
            with self._lock:
                now_s = time.monotonic()
                due_s = max(self._due_s.get(peer, 0), now_s - 1)
                due_s = self._due_s[peer] = due_s + min(SMALL_BYTES, size - start) / self._bytes_per_s
            if due_s > now_s:
                time.sleep(due_s - now_s)
