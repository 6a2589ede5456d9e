"""What this party's users can do to a live job."""

from fedsched.core.coordination.state import EndRequested, Refresh
from fedsched.core.errors import Conflict
from fedsched.core.faults import Fault
from fedsched.core.reports import Consent, Hold
from fedsched.core.status import Reason, Status
from fedsched.db.models import Job
from fedsched.operation.job_saver import JobSaver
from fedsched.operation.store import Store
from fedsched.scheduler.coordinator import Coordinator
from fedsched.scheduler.examiner import Examiner
from fedsched.scheduler.membership import Membership


class Controls:
    def __init__(
        self,
        store: Store,
        jobs: JobSaver,
        examiner: Examiner,
        coordinator: Coordinator,
        membership: Membership,
    ) -> None:
        self._store = store
        self._jobs = jobs
        self._examiner = examiner
        self._coordinator = coordinator
        self._membership = membership

    def stop(self, reference: str, user: str) -> tuple[str, list[str]]:
        """Returns the job's id, and a note if it had ended already."""
        me = self._store.party_id
        with self._store.db.write():
            job = self._jobs.find(reference)
            if job.ended_ms is not None:
                return job.job_id, [
                    f"Job {job.job_id} had already ended as {job.status}, so nothing was changed."
                ]
            remedy = f"`fedsched job rerun {job.job_id}` goes on from where it was."
            self.end(
                job,
                Status.CANCELED,
                Reason(text=f"The job was stopped by {user} at party {me}.", remedy=remedy, party_id=me),
            )
        return job.job_id, []

    def end(self, job: Job, status: Status, reason: Reason) -> None:
        if job.initiator == self._store.party_id:
            self._coordinator.handle(job, EndRequested(status, reason))
        else:
            self._membership.stop(job, reason, status)

    def refresh(self, reference: str) -> Job | None:
        """Asks where a job stands in the lines that it waits in. Returns it if there was anyone to ask."""
        with self._store.db.read():
            job = self._jobs.find(reference)
            if job.coordination is None or job.ended_ms is not None:
                return None
            if not any(
                member.hold is Hold.QUEUED for member in self._coordinator.state(job).members.values()
            ):
                return None
        with self._store.db.write():
            job = self._jobs.find(job.job_id)
            self._coordinator.handle(job, Refresh())
        return job

    def approve(self, reference: str) -> str:
        with self._store.db.read():
            seen = self._held(reference)
            plan = self._jobs.plan(seen)
        findings = self._examiner.examine(plan, seen.initiator, approved=True)
        with self._store.db.write():
            job = self._held(seen.job_id)
            if job.digest != seen.digest:
                raise Conflict(
                    f"Job {job.job_id} has just been changed.",
                    f"Look again with `fedsched job get {job.job_id}`.",
                )
            self._jobs.change(job, approved=job.digest)
            self._membership.decide(job, findings)
            self._membership.report(job, even_if_polled=True)
        return job.job_id

    def reject(self, reference: str, why: str | None) -> str:
        me = self._store.party_id
        with self._store.db.write():
            job = self._held(reference)
            footprint = self._examiner.footprint(self._jobs.plan(job))
            # Only what the job itself names: a model's training tables are this party's own business.
            tables = [table for table in footprint.tables if table in self._jobs.plan(job).text]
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
