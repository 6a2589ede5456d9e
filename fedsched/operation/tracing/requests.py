"""Records when a job's requests were sent and received, for its trace."""

import json
import threading
import time
import zlib
from collections.abc import Sequence
from itertools import islice
from typing import Any

from fedsched.core.protocol.encoding import Reply, Request
from fedsched.db.models import Job, TracePart
from fedsched.db.prepared import Prepared, insert
from fedsched.operation.store import Store

SAVE_AT_REQUESTS = 256
REQUESTS_KEPT_MAX = 2048  # Of one job.
JOBS_KEPT_MAX = 4096
IDLE_MS = 2000
IDLE_JOBS_AT_ONCE = 4

_DELETED = Prepared(lambda job_ids: Job.select(Job.job_id).where(Job.job_id.in_(job_ids), Job.deleted))


class RequestTimes:
    """Buffers requests' times, and stores them in commits that happen anyway.

    A crash loses those not yet stored. Of a repeated request, such as a heartbeat, only the last is kept.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        self._lock = threading.Lock()
        # By job, the longest idle first: when it was last added to, and rows of `core.tracing.timings.Exchange`.
        self._kept: dict[str, tuple[int, dict[tuple[Any, ...], tuple[Any, ...]]]] = {}

    def note(
        self, sent: bool, peer: str, requests: Sequence[Request], replies: Sequence[Reply], start_ns: int
    ) -> None:
        """Refused commands are left out, so that no outsider can add to a job's trace."""
        duration_ns, now_ms = max(0, time.time_ns() - start_ns), self._store.now_ms()
        by_job: dict[str, list[Request]] = {}
        for request, reply in zip(requests, replies, strict=True):
            if reply.ok and request.path.startswith(("/party/", "/initiator/")):
                by_job.setdefault(request.path.split("/", 3)[2], []).append(request)
        for job_id, own in by_job.items():
            paths = [request.path.replace(job_id, "")[:300] for request in own]
            key = zlib.crc32(f"{paths}{own[-1].body}".encode())
            with self._lock:
                rows = self._kept.pop(job_id, (0, {}))[1]
                if len(rows) < REQUESTS_KEPT_MAX:
                    rows[sent, peer, key] = (sent, peer, key, start_ns, duration_ns, paths)
                self._kept[job_id] = (now_ms, rows)
                if len(self._kept) > JOBS_KEPT_MAX:
                    del self._kept[next(iter(self._kept))]

    def unsaved(self, job_id: str) -> list[tuple[Any, ...]]:
        with self._lock:
            return list(self._kept.get(job_id, (0, {}))[1].values())

    def save_if_many(self, job_id: str) -> None:
        if len(self._kept.get(job_id, (0, {}))[1]) >= SAVE_AT_REQUESTS:
            self.save(job_id)

    def save(self, job_id: str) -> None:
        """Call inside a write transaction. It also stores what is left of a few idle jobs."""
        with self._lock:
            oldest, now_ms = islice(self._kept.items(), IDLE_JOBS_AT_ONCE), self._store.now_ms()
            idle = [other for other, (at_ms, _) in oldest if abs(now_ms - at_ms) >= IDLE_MS]
        self._write([job_id, *idle])

    def save_all(self) -> None:
        if self._kept:
            with self._store.db.write():
                self._write(list(self._kept))

    def _write(self, job_ids: list[str]) -> None:
        with self._lock:
            taken = {job_id: self._kept.pop(job_id)[1] for job_id in job_ids if job_id in self._kept}
        deleted = {job_id for (job_id,) in _DELETED.tuples(list(taken))} if taken else set()
        parts = [
            {"job_id": job_id, "text": json.dumps(list(rows.values()), separators=(",", ":"))}
            for job_id, rows in taken.items()
            if job_id not in deleted
        ]
        insert(TracePart, parts)
