"""Deleting jobs, tables and models, but never what a live job needs."""

import shutil
from collections.abc import Callable, Iterator

from pydantic import BaseModel

from fedsched.core.durations import rfc3339
from fedsched.core.errors import Conflict, NotFound, Unavailable
from fedsched.core.plan import Plan
from fedsched.core.reports import Consent
from fedsched.db.models import Job
from fedsched.operation.files import measure
from fedsched.operation.job_saver import JobSaver
from fedsched.operation.models import Models, ModelView
from fedsched.operation.store import Store
from fedsched.operation.tables import Tables, TableView
from fedsched.trust.policy import Footprint


class Removed(BaseModel):
    job_id: str
    party_id: str
    tasks: int
    metrics: int
    files: int
    bytes: int


class Expired(BaseModel):
    job_id: str
    name: str
    ended_at: str
    bytes: int


class Housekeeping:
    def __init__(
        self,
        store: Store,
        jobs: JobSaver,
        tables: Tables,
        models: Models,
        footprint: Callable[[Plan], Footprint],
    ) -> None:
        self._store = store
        self._jobs = jobs
        self._tables = tables
        self._models = models
        self._footprint = footprint

    def _live(self) -> Iterator[tuple[Job, Plan]]:
        """A job that this party has not accepted has no claim on anything."""
        for job in self._jobs.select(Job.wake_ms >= 0):
            if job.consent == Consent.ACCEPTED:
                yield job, self._jobs.plan(job)

    def _needed_by(self, what: str, job: Job) -> Conflict:
        return Conflict(
            f"{what} is needed by job {job.job_id}, which is {job.status} at party {self._store.party_id}.",
            f"Wait for that job, or run `fedsched job stop {job.job_id}`.",
        )

    def delete_table(self, name: str) -> TableView:
        with self._store.db.write():
            for job, plan in self._live():
                if name in self._footprint(plan).tables:
                    raise self._needed_by(f"Table {name}", job)
            return self._tables.delete(name)

    def delete_model(self, reference: str) -> ModelView:
        with self._store.db.write():
            model = self._models.find(reference)
            for job, plan in self._live():
                if plan.spec.model is not None and plan.spec.model.version == model.version:
                    raise self._needed_by(f"Model {model.version}", job)
            self._models.delete(model)
            return self._models.view(model)

    def _check_unneeded(self, job: Job) -> None:
        if job.ended_ms is None or self._jobs.live_tasks(job):
            hint = f"Run `fedsched job stop {job.job_id}` and wait for its tasks to end."
            raise Conflict(f"Job {job.job_id} is not over at party {self._store.party_id}.", hint)
        for other, plan in self._live():
            if plan.spec.reuse == job.job_id:
                raise self._needed_by(f"Job {job.job_id}", other)

    def delete_job(self, reference: str) -> Removed:
        """Its model stays. If files remain, the job can be deleted again by its full id."""
        store = self._store
        with store.db.write():
            job = self._jobs.get(reference)
            if job is not None and job.deleted and store.data.job(job.job_id).exists():
                tasks = metrics = 0
            else:
                job = self._jobs.find(reference)
                self._check_unneeded(job)
                tasks, metrics = self._jobs.bury(job)
        folder = store.data.job(job.job_id)
        files, size_bytes = measure(folder)
        try:
            if folder.exists():
                shutil.rmtree(folder)
        except OSError as error:
            raise Unavailable(
                f"Party {store.party_id} deleted the records of job {job.job_id}, but not all of its files: {error}.",
                f"Mend that, then run `fedsched job delete {job.job_id}` again.",
                code="partly_deleted",
            ) from None
        return Removed(
            job_id=job.job_id,
            party_id=store.party_id,
            tasks=tasks,
            metrics=metrics,
            files=files,
            bytes=size_bytes,
        )

    def collect(self, older_than_s: float, dry_run: bool = False, most: int | None = None) -> list[Expired]:
        """Deletes the jobs that ended longer ago than this, and that no live job needs."""
        store = self._store
        with store.db.read():
            reused = [plan.spec.reuse for _, plan in self._live() if plan.spec.reuse]
            old = Job.select().where(
                Job.ended_ms < store.now_ms() - int(older_than_s * 1000), Job.job_id.not_in(reused)
            )
            jobs = [job for job in old.order_by(Job.ended_ms).limit(most) if not self._jobs.live_tasks(job)]
        expired = []
        for job in jobs:
            try:
                size_bytes = (
                    measure(store.data.job(job.job_id))[1] if dry_run else self.delete_job(job.job_id).bytes
                )
            except (Conflict, NotFound):
                continue  # It was run again, reused or deleted meanwhile.
            expired.append(
                Expired(
                    job_id=job.job_id, name=job.name, ended_at=rfc3339(job.ended_ms or 0), bytes=size_bytes
                )
            )
        return expired
