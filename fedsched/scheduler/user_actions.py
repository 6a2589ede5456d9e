"""Stops a live job, or asks how it stands, for one of this party's users."""

from dataclasses import dataclass

from fedsched.core.coordination.state import Refresh
from fedsched.core.protocol.reports import Reservation
from fedsched.core.status import Reason, Status
from fedsched.db.models import Job
from fedsched.operation.access import audit
from fedsched.operation.job_saver import JobSaver
from fedsched.operation.store import Store
from fedsched.scheduler.dispatch import Dispatcher
from fedsched.scheduler.initiator.coordinator import Coordinator


@dataclass(frozen=True)
class UserActions:
    """Acts on a live job, at its initiator or at a member."""

    store: Store
    jobs: JobSaver
    dispatcher: Dispatcher
    coordinator: Coordinator

    def stop(self, reference: str, user: str) -> tuple[str, list[str]]:
        """Returns the job's id, and a note if it had ended already."""
        me = self.store.party_id
        with self.dispatcher.write():
            job = self.jobs.find(reference)
            if job.ended_ms is not None:
                return job.job_id, [
                    f"Job {job.job_id} had already ended as {job.status}, so nothing was changed."
                ]
            audit.record(self.store, "job.stop", job.job_id)
            remedy = f"`fedsched job rerun {job.job_id}` goes on from where it was."
            reason = Reason(text=f"The job was stopped by {user} at party {me}.", remedy=remedy, party_id=me)
            self.dispatcher.end(job, Status.CANCELED, reason)
        return job.job_id, []

    def refresh(self, reference: str) -> Job | None:
        """Asks where a job stands in the lines that it waits in. Returns it if there was anyone to ask."""
        with self.store.db.read():
            job = self.jobs.find(reference)
            if job.coordination is None or job.ended_ms is not None:
                return None
            if not any(
                member.hold is Reservation.QUEUED for member in self.coordinator.state(job).members.values()
            ):
                return None
        with self.dispatcher.write():
            job = self.jobs.find(job.job_id)
            self.coordinator.handle(job, Refresh())
        return job
