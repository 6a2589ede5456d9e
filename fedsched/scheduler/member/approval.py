"""What this party agrees to: grants, approvals, and what follows for live jobs when they change."""

from dataclasses import asdict
from typing import Any

from pydantic import BaseModel

from fedsched.core.errors import Conflict
from fedsched.core.protocol.reports import Consent
from fedsched.core.spec.faults import Fault
from fedsched.core.status import Reason, Status
from fedsched.db.models import Job
from fedsched.operation.access import audit
from fedsched.operation.access.grants import Grants, GrantView
from fedsched.operation.data.tables import Column, Tables
from fedsched.operation.job_saver import JobSaver
from fedsched.operation.store import Store
from fedsched.scheduler.member.handlers import Membership
from fedsched.scheduler.member.preflight import Examiner
from fedsched.scheduler.user_actions import UserActions
from fedsched.trust.policy import Grant

CATALOG_PATH = "/party/catalog"


class ShownTable(BaseModel):
    name: str
    columns: list[Column]


class PeerCatalog(BaseModel):
    party_id: str
    components: list[dict[str, Any]]
    tables: list[ShownTable]


class Approvals:
    def __init__(
        self,
        store: Store,
        jobs: JobSaver,
        grants: Grants,
        tables: Tables,
        examiner: Examiner,
        membership: Membership,
        controls: UserActions,
    ) -> None:
        self._store = store
        self._jobs = jobs
        self._grants = grants
        self._tables = tables
        self._examiner = examiner
        self._membership = membership
        self._controls = controls

    def grant(self, grant: Grant, lasting_s: float | None) -> GrantView:
        """Jobs that waited for approval, and that it covers, go ahead."""
        made = self._grants.add(grant, lasting_s)
        with self._store.db.read():
            held = self._jobs.select(Job.wake_ms >= 0, Job.consent == Consent.HELD)
            covered = [job for job in held if self._examiner.granted(self._jobs.plan(job))]
        for job in covered:
            self._decide(job, approved=False)
        return made

    def revoke(self, grant_id: str) -> GrantView:
        with self._store.db.write():
            removed = self._grants.remove(grant_id)
            self._stop_uncovered(removed.peer, "withdrew the grant that covered the job")
        return removed

    def expire_grants(self) -> None:
        with self._store.db.read():
            expired = self._grants.expired()
        if expired:
            with self._store.db.write():
                for grant_id in self._grants.expired():
                    self._stop_uncovered(
                        self._grants.remove(grant_id, "grant.expire").peer, "had granted the job until now"
                    )

    def _stop_uncovered(self, peer: str, why: str) -> None:
        me = self._store.party_id
        for job in self._jobs.select(Job.wake_ms >= 0, Job.consent == Consent.ACCEPTED):
            if peer in self._jobs.plan(job).members and not self._membership.allowed(job):
                remedy = f"`fedsched job rerun {job.job_id}` asks party {me} for approval."
                audit.record(self._store, "job.stop", job.job_id, cause="no grant covers it any more")
                self._controls.end(
                    job, Status.FAILED, Reason(text=f"Party {me} {why}.", remedy=remedy, party_id=me)
                )

    def approve(self, reference: str, digest: str | None = None) -> str:
        """With `digest`, only if the job is still what the admin looked at."""
        with self._store.db.read():
            job = self._held(reference)
            present = self._examiner.footprint(self._jobs.plan(job)).digest_with(job.digest)
        if digest not in (None, present) or not self._decide(job, approved=True):
            raise Conflict(
                f"Job {job.job_id} has been changed.", f"Look again with `fedsched job get {job.job_id}`."
            )
        return job.job_id

    def _decide(self, seen: Job, approved: bool) -> bool:
        with self._store.db.read():
            plan = self._jobs.plan(seen)
        findings = self._examiner.examine(plan, seen.initiator, approved)
        with self._store.db.write():
            job = self._jobs.get(seen.job_id)
            if job is None or (job.digest, job.consent, job.ended_ms) != (seen.digest, Consent.HELD, None):
                return False
            if approved:
                self._membership.approve(job)
                audit.record(
                    self._store,
                    "job.approve",
                    job.job_id,
                    digest=job.digest,
                    **asdict(self._examiner.footprint(plan)),
                )
            self._membership.decide(job, findings)
            self._membership.report(job, even_if_polled=True)
        return True

    def reject(self, reference: str, why: str | None) -> str:
        me = self._store.party_id
        with self._store.db.write():
            job = self._held(reference)
            # Only what the job itself names: what those were made from is this party's own business.
            tables = self._examiner.tables_named(self._jobs.plan(job))
            audit.record(self._store, "job.reject", job.job_id, digest=job.digest, tables=tables, reason=why)
            what = f"its use of {', '.join(tables)}" if tables else "it"
            message = f"An admin of party {me} rejected {what}{f': {why}' if why else '.'}"
            self._membership.refuse(
                job, [Fault(message=message, hint=f"Ask party {me} what it would allow.")]
            )
            self._membership.report(job, even_if_polled=True)
        return job.job_id

    def _held(self, reference: str) -> Job:
        job = self._jobs.find(reference)
        if job.consent != Consent.HELD or job.ended_ms is not None:
            message = f"Job {job.job_id} does not wait for approval at party {self._store.party_id}; it is {job.status}."
            raise Conflict(message, f"See `fedsched job why {job.job_id}`.")
        return job

    def catalog_for(self, peer: str) -> PeerCatalog:
        """Names and columns, never sizes: what the grants that show the catalog match."""
        installed = self._examiner.refresh().components
        with self._store.db.read():
            grants = [grant for grant in self._grants.in_force([peer]) if "catalog" in grant.show]
            tables = [
                table for table in self._tables.all() if any(grant.has_table(table.name) for grant in grants)
            ]
        return PeerCatalog(
            party_id=self._store.party_id,
            components=[
                asdict(info)
                for name, info in sorted(installed.items())
                if any(grant.has_component(name) for grant in grants)
            ],
            tables=[ShownTable(name=table.name, columns=table.columns) for table in tables],
        )
