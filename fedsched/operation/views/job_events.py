"""Streams changes to jobs. Quick changes to one job are coalesced into its latest state."""

import time
from collections.abc import Iterator

from peewee import fn

from fedsched.db.models import Job
from fedsched.db.prepared import tuples
from fedsched.operation.signals import EVERY_JOB
from fedsched.operation.store import Store
from fedsched.operation.views.jobs import POLL_INTERVAL_S, JobSummary, JobViews

POLL_PAUSE_S = 0.05
# An ending is stamped before it is committed, and perhaps by another node's clock.
ENDING_SEEN_WITHIN_MS = 10_000


def changes(
    store: Store, views: JobViews, job_id: str | None, lasting_s: float
) -> Iterator[list[JobSummary]]:
    """First the one job, or else every live job; then what has changed since, which may be nothing."""
    deadline, first = time.monotonic() + lasting_s, True
    revisions: dict[str, int] = {}
    looked_ms, newest = store.now_ms(), 2**62
    with store.signals.watching(job_id or EVERY_JOB) as changed:
        while True:
            changed.clear()
            recent_ms, looked_ms = looked_ms - ENDING_SEEN_WITHIN_MS, store.now_ms()
            wanted = (
                [Job.job_id == job_id]
                if job_id
                else [Job.wake_ms >= 0, Job.ended_ms >= recent_ms, Job.id > newest]
            )
            with store.db.read():
                rows = {
                    row
                    for each in wanted
                    for row in tuples(
                        Job.select(Job.id, Job.job_id, Job.revision, Job.ended_ms).where(each, ~Job.deleted)
                    )
                }
                newest = Job.select(fn.MAX(Job.id)).scalar() or 0
                news = [
                    views.summary(found)
                    for _, found, revision, ended_ms in sorted(rows)
                    if revisions.get(found) != revision and not (first and ended_ms and not job_id)
                ]
            revisions, first = {found: revision for _, found, revision, _ in rows}, False
            yield news
            over = job_id is not None and all(ended_ms for *_, ended_ms in rows)
            if over or store.signals.closed or (left_s := deadline - time.monotonic()) <= 0:
                return
            time.sleep(POLL_PAUSE_S)
            changed.wait(min(left_s, POLL_INTERVAL_S))
