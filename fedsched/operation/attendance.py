"""Records who is absent from a run, in the job's row and in the audit record."""

from collections.abc import Sequence
from typing import Any

from pydantic import BaseModel

from fedsched.core.spec.plan import Plan
from fedsched.core.spec.quorum import Absence, took_part
from fedsched.db.models import Job, SavedModel
from fedsched.operation.access import audit
from fedsched.operation.job_saver import JobSaver
from fedsched.operation.store import Store


class AbsentView(BaseModel):
    """A party that a run goes on without."""

    party_id: str
    reason: str


def absent_from(row: Job | SavedModel) -> list[Absence]:
    return [Absence(**each) for each in row.absent or ()]


def absent_ids(job: Job) -> list[str]:
    return [each["party_id"] for each in job.absent or ()]


def record_absent(store: Store, jobs: JobSaver, job: Job, absent: Sequence[Absence]) -> None:
    known, actor = absent_ids(job), "(server)" if jobs.leads(job) else f"party:{job.initiator}"
    if len(absent) < len(known):
        return  # Old news: nobody returns within a run.
    for each in absent:
        if each.party_id not in known:
            audit.record(store, "job.absent", job.job_id, actor, run=job.run, **each.model_dump())
    jobs.change(job, absent=[each.model_dump() for each in absent] or None)


def ending_details(plan: Plan, absent: Sequence[Absence]) -> dict[str, Any]:
    """What the audit entry of an ending adds, if the job could do without some of its parties."""
    return {"took_part": took_part(plan, absent)} if plan.spec.quorum or absent else {}
