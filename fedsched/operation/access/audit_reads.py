"""Audits reads of logs and traces, without an entry or a commit for every request."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from fedsched.operation.access import audit
from fedsched.operation.store import Store

REPEAT_WINDOW_MS = 600_000
REMEMBERED_MAX = 4096

Read = tuple[str, str, str, tuple[tuple[str, str | int], ...]]  # Action, job, actor and details.


class AuditReads:
    """Records a repeated read once. Following a log or a running job's trace would otherwise add an entry a second."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._lock = threading.Lock()
        self._noted_ms: dict[Read, int] = {}  # The oldest first.
        self._held: ContextVar[list[Read] | None] = ContextVar("reads", default=None)

    def note(self, action: str, job_id: str, actor: str, *, anew: bool = False, **details: str | int) -> None:
        """Outside any transaction. With `anew` it is recorded even if the same has just been."""
        read = (action, job_id, actor, tuple(details.items()))
        noted_ms = None if anew else self._noted_ms.get(read)
        if noted_ms is not None and 0 <= self._store.now_ms() - noted_ms < REPEAT_WINDOW_MS:
            return
        if (held := self._held.get()) is None:
            self._record([read])
        else:
            held.append(read)

    @contextmanager
    def together(self) -> Iterator[None]:
        """Those noted in the block share one commit at its end, so nothing may be served before that."""
        held: list[Read] = []
        token = self._held.set(held)
        try:
            yield
        finally:
            self._held.reset(token)
        if held:
            self._record(list(dict.fromkeys(held)))

    def _record(self, reads: list[Read]) -> None:
        with self._store.db.write():
            for action, job_id, actor, details in reads:
                audit.record(self._store, action, job_id, actor, **dict(details))
        with self._lock:
            for read in reads:
                self._noted_ms.pop(read, None)
                self._noted_ms[read] = self._store.now_ms()
            while len(self._noted_ms) > REMEMBERED_MAX:
                del self._noted_ms[next(iter(self._noted_ms))]
