"""Deleting jobs, tables and models, but never what a live job needs."""

import logging
import shutil
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel

from fedsched.core.errors import Conflict, NotFound, Unavailable
from fedsched.core.protocol.reports import Consent
from fedsched.core.spec.plan import Plan
from fedsched.db.models import Job
from fedsched.db.prepared import tuples
from fedsched.operation.access import audit, sweeps
from fedsched.operation.access.footprints import Footprints
from fedsched.operation.access.quotas import Quotas
from fedsched.operation.data import model_tags
from fedsched.operation.data.models import Models, ModelView
from fedsched.operation.data.table_refs import job_named
from fedsched.operation.data.tables import Tables, TableView
from fedsched.operation.files import measure
from fedsched.operation.job_saver import JobSaver
from fedsched.operation.rows import from_row
from fedsched.operation.store import Store

log = logging.getLogger(__name__)


class Removed(BaseModel):
    """What deleting a job removed at this party."""

    job_id: str
    party_id: str
    tasks: int
    metrics: int
    files: int
    bytes: int


class Expired(BaseModel):
    """An old job that `gc` deleted, or would delete."""

    job_id: str
    name: str
    ended_at: str
    bytes: int


@dataclass(frozen=True)
class Deletion:
    """Deletes a job, table or model after checking that no live job needs it."""

    store: Store
    jobs: JobSaver
    tables: Tables
    models: Models
    quotas: Quotas
    footprints: Footprints

    def _live(self) -> Iterator[tuple[Job, Plan]]:
        """The live jobs that this party has accepted. Any other must not block a deletion."""
        for job in self.jobs.select(Job.wake_ms >= 0):
            if job.consent == Consent.ACCEPTED:
                yield job, self.jobs.plan(job)

    def _needed_by(self, what: str, job: Job) -> Conflict:
        return Conflict(
            f"{what} is needed by job {job.job_id}, which is {job.status} at party {self.store.party_id}.",
            f"Wait for that job, or run `fedsched job stop {job.job_id}`.",
        )

    def delete_table(self, name: str) -> TableView:
        self.store.disk.spend_reserve()
        with self.store.db.write():
            for job, plan in self._live():
                if name in self.footprints.tables_named(plan):
                    raise self._needed_by(f"Table {name}", job)
            return self.tables.delete(name)

    def delete_model(self, reference: str) -> ModelView:
        self.store.disk.spend_reserve()
        with self.store.db.write():
            model = self.models.find(reference)
            for job, plan in self._live():
                if plan.spec.model is not None and plan.spec.model.version == model.version:
                    raise self._needed_by(f"Model {model.version}", job)
            tags = model_tags.names(model.version)
            if others := [tag for tag in tags if tag != reference]:
                raise Conflict(
                    f"Model {model.version} is tagged {', '.join(others)} at party {self.store.party_id}.",
                    f"Move the tag to another model first, or run `fedsched model untag {others[0]}`.",
                )
            if tags:
                model_tags.remove(self.store, reference)
            self.models.delete(model)
            return self.models.view(model)

    def _check_unneeded(self, job: Job) -> None:
        if job.ended_ms is None or self.jobs.live_tasks(job):
            hint = f"Run `fedsched job stop {job.job_id}` and wait for its tasks to end."
            raise Conflict(f"Job {job.job_id} is not over at party {self.store.party_id}.", hint)
        for other, plan in self._live():
            if job.job_id in (plan.spec.reuse, *map(job_named, self.footprints.tables_named(plan))):
                raise self._needed_by(f"Job {job.job_id}", other)

    def delete_job(self, reference: str) -> Removed:
        """Its model stays. The records go last, so a job whose files remain can be deleted again."""
        store = self.store
        store.disk.spend_reserve()
        with store.db.read():
            job_id = self.jobs.find(reference).job_id
        folder = store.data.job(job_id)
        # Set aside first, so that a rerun that begins meanwhile loses none of its own files.
        set_aside = folder.with_name(f"{job_id}~deleting")
        try:
            earlier_files, earlier_bytes = _remove(set_aside)
            with store.db.write():
                self._check_unneeded(self.jobs.find(job_id))
                if folder.exists():
                    folder.rename(set_aside)
            files, size_bytes = _remove(set_aside)
        except OSError as error:
            raise Unavailable(
                f"Party {store.party_id} could not remove all the files of job {job_id}, and keeps its records: "
                f"{error.strerror or error} ({error.filename or set_aside}).",
                f"Mend that, then run `fedsched job delete {job_id}` again.",
                code="partly_deleted",
            ) from None
        with store.db.write():
            job = self.jobs.find(job_id)
            self._check_unneeded(job)
            sweeps.forget(self.jobs, job)
            self.quotas.charge(job, -job.size_bytes)
            audit.record(store, "job.delete", job_id)
            tasks, metrics = self.jobs.mark_deleted(job)
        return Removed(
            job_id=job_id,
            party_id=store.party_id,
            tasks=tasks,
            metrics=metrics,
            files=earlier_files + files,
            bytes=earlier_bytes + size_bytes,
        )

    def collect(self, older_than_s: float, dry_run: bool = False, most: int | None = None) -> list[Expired]:
        """Deletes the jobs that ended longer ago than this, and that no live job needs.

        A job whose files cannot be removed holds up no other. It is logged, and raised at the end unless
        `most` marks this as one of the server's own rounds.
        """
        store = self.store
        with store.db.read():
            reused = {plan.spec.reuse for _, plan in self._live()}
            old = Job.select(Job.job_id, Job.ended_ms).where(
                Job.ended_ms < store.now_ms() - int(older_than_s * 1000)
            )
            jobs = [row for row in tuples(old.order_by(Job.ended_ms)) if row[0] not in reused]
        expired: list[Expired] = []
        stuck = []
        for job_id, ended_ms in jobs:
            if len(expired) == most:
                break
            try:
                with store.db.read():
                    job = self.jobs.find(job_id)
                    if job.ended_ms != ended_ms or self.jobs.live_tasks(job):
                        continue
                size_bytes = measure(store.data.job(job_id))[1] if dry_run else self.delete_job(job_id).bytes
            except (Conflict, NotFound):
                continue  # It was run again, reused or deleted meanwhile.
            except Unavailable as error:
                if error.code != "partly_deleted":
                    raise
                log.warning("%s", error)
                stuck.append(error)
            else:
                expired.append(from_row(Expired, job, bytes=size_bytes))
        if stuck and most is None:
            message = f"Of the old jobs, {len(expired)} went and {len(stuck)} did not. {stuck[0].message}"
            raise Unavailable(message, stuck[0].hint, code=stuck[0].code)
        return expired


def _remove(folder: Path) -> tuple[int, int]:
    """How many files went, and their bytes."""
    size = measure(folder)
    while folder.exists():
        with suppress(FileNotFoundError):  # Another deletion of the same job got there first.
            shutil.rmtree(folder)
    return size
