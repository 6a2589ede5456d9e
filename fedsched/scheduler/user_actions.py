"""What this party's users can do to a live job."""

from fedsched.core.coordination.state import EndRequested, Refresh
from fedsched.core.protocol.reports import Reservation
from fedsched.core.status import Reason, Status
from fedsched.db.models import Job
from fedsched.operation.access import audit
from fedsched.operation.job_saver import JobSaver
from fedsched.operation.store import Store
from fedsched.scheduler.initiator.coordinator import Coordinator
from fedsched.scheduler.member.handlers import Membership


class UserActions:
    def __init__(
        self,
        store: Store,
        jobs: JobSaver,
        coordinator: Coordinator,
        membership: Membership,
    ) -> None:
        self._store = store
        self._jobs = jobs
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
            audit.record(self._store, "job.stop", job.job_id)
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
                member.hold is Reservation.QUEUED for member in self._coordinator.state(job).members.values()
            ):
                return None
        with self._store.db.write():
            job = self._jobs.find(job.job_id)
            self._coordinator.handle(job, Refresh())
        return job
