"""Reads a job's timings at this party, and caches its finished trace."""

import json
import time
from typing import Any

from fedsched.core.tasks import TaskKey
from fedsched.core.tracing.timings import MILLIS_MAX, Timings, read_waits
from fedsched.db.models import Job, Outbox, Task, TracePart
from fedsched.db.prepared import Prepared, insert
from fedsched.operation.attendance import absent_ids
from fedsched.operation.job_saver import JobSaver
from fedsched.operation.store import Store

_TASK_FIELDS = ("step", "version", "role", "party_id", "status", "started_ms", "ended_ms", "spans")
_TASKS = Prepared(
    lambda job_id: Task.select(*(getattr(Task, name) for name in _TASK_FIELDS)).where(Task.job_id == job_id)
)
_EXCHANGES = Prepared(
    lambda job_id: TracePart.select(TracePart.text).where(
        TracePart.job_id == job_id, TracePart.whole_run.is_null()
    )
)
_WHOLE = Prepared(
    lambda job_id, run: TracePart.select(TracePart.text).where(
        TracePart.job_id == job_id, TracePart.whole_run == run
    )
)
_FORGET_WHOLE = Prepared(
    lambda job_id: TracePart.delete().where(TracePart.job_id == job_id, TracePart.whole_run.is_null(False))
)
_OWED = Prepared(lambda job_id: Outbox.select(Outbox.peer).where(Outbox.job_id == job_id).distinct())


def timings_of(store: Store, jobs: JobSaver, job: Job) -> Timings:
    """Inside a transaction."""
    unsaved = jobs.request_times.unsaved(job.job_id)
    saved = [row for (text,) in _EXCHANGES.tuples(job.job_id) for row in json.loads(text)]
    exchanges = {row[3]: row for row in (*saved, *unsaved)}
    tasks, live = [], False
    for row in _TASKS.tuples(job.job_id):
        task = dict(zip(_TASK_FIELDS, row, strict=True))
        running = task["party_id"] == store.party_id and task["ended_ms"] is None
        live |= running
        if running:
            task["spans"] = journal_of(store, TaskKey(job.job_id, *row[:4]))
        # A partner may have reported any time at all.
        if task["started_ms"] is not None and max(task["started_ms"], task["ended_ms"] or 0) < MILLIS_MAX:
            tasks.append({**task, "spans": _read_spans(task["spans"] or "[]")})
    present = {party for parties in job.parties.values() for party in parties}.difference(absent_ids(job))
    owed = any(peer in present for (peer,) in _OWED.tuples(job.job_id))
    return Timings.model_validate(
        {
            "final": job.verdict and not live and not owed,
            "now_ns": time.time_ns(),
            "status": job.status,
            "opened_ms": job.opened_ms or job.created_ms,
            "ended_ms": job.ended_ms,
            "waits": read_waits(job.waits or ""),
            "tasks": tasks,
            "exchanges": [exchanges[start_ns] for start_ns in sorted(exchanges)],
        }
    )


def _read_spans(text: str) -> Any:
    """A component may have put half of a surrogate pair in a name, which no reply could hold."""
    if "\\ud" in text:
        text = json.dumps(json.loads(text), ensure_ascii=False).encode(errors="replace").decode()
    return json.loads(text)


def journal_of(store: Store, key: TaskKey) -> str | None:
    """The spans that a task which runs, or was killed, has noted so far. See `worker.spans`."""
    try:
        *lines, _unfinished = (store.data.mailbox(key) / "spans").read_bytes().split(b"\n")
        entries = [json.loads(line) for line in lines]
    except (OSError, ValueError):
        return None
    spans = [span for ended, _ in entries for span in ended]
    return json.dumps(spans + entries[-1][1], separators=(",", ":")) if entries else None


def kept_trace(job: Job) -> str | None:
    return next((text for (text,) in _WHOLE.tuples(job.job_id, job.run)), None)


def keep_trace(job: Job, text: str) -> None:
    _FORGET_WHOLE.execute(job.job_id)
    insert(TracePart, [{"job_id": job.job_id, "whole_run": job.run, "text": text}])
