"""Audit entries for reads that come in many parts, or many at once."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from fedsched.operation.access import audit
from fedsched.operation.store import Store

ONE_READING_MS = 600_000
REMEMBERED_MAX = 4096

Reading = tuple[str, str, str, tuple[tuple[str, str | int], ...]]  # Action, job, actor and details.


class AuditReads:
    """Following a log, or a running job's trace, asks again and again. That is one entry, and not one a second."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._lock = threading.Lock()
        self._noted_ms: dict[Reading, int] = {}  # The oldest first.
        self._held: ContextVar[list[Reading] | None] = ContextVar("readings", default=None)

    def note(self, action: str, job_id: str, actor: str, *, anew: bool = False, **details: str | int) -> None:
        """Outside any transaction. With `anew` it is recorded even if the same has just been."""
        reading = (action, job_id, actor, tuple(details.items()))
        noted_ms = None if anew else self._noted_ms.get(reading)
        if noted_ms is not None and 0 <= self._store.now_ms() - noted_ms < ONE_READING_MS:
            return
        if (held := self._held.get()) is None:
            self._record([reading])
        else:
            held.append(reading)

    @contextmanager
    def together(self) -> Iterator[None]:
        """Those noted in the block share one commit at its end, so nothing may be served before that."""
        held: list[Reading] = []
        token = self._held.set(held)
        try:
            yield
        finally:
            self._held.reset(token)
        if held:
            self._record(list(dict.fromkeys(held)))

    def _record(self, readings: list[Reading]) -> None:
        with self._store.db.write():
            for action, job_id, actor, details in readings:
                audit.record(self._store, action, job_id, actor, **dict(details))
        with self._lock:
            for reading in readings:
                self._noted_ms.pop(reading, None)
                self._noted_ms[reading] = self._store.now_ms()
            while len(self._noted_ms) > REMEMBERED_MAX:
                del self._noted_ms[next(iter(self._noted_ms))]
