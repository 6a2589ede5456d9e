"""Limits how fast each peer may send requests."""

import threading
import time


class RateLimit:
    """A token bucket for each peer, which holds one second's worth."""

    def __init__(self) -> None:
        self._buckets: dict[str, tuple[float, float]] = {}
        self._lock = threading.Lock()

    def allows(self, peer: str, per_second: int) -> bool:
        with self._lock:
            now_s = time.monotonic()
            tokens, at_s = self._buckets.get(peer, (per_second, now_s))
            tokens = min(per_second, tokens + (now_s - at_s) * per_second)
            self._buckets[peer] = (tokens - 1 if tokens >= 1 else tokens, now_s)
            return tokens >= 1
