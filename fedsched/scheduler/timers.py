"""Wakes this node's jobs when their deadlines come."""

from collections.abc import Sequence
from dataclasses import dataclass

from fedsched.db.models import Job
from fedsched.db.prepared import Prepared
from fedsched.operation.job_saver import JobSaver
from fedsched.operation.store import Store
from fedsched.scheduler.dispatch import Dispatcher, together_or_alone

TIMERS_AT_ONCE = 32

_UPCOMING = Prepared(
    lambda owner: (
        Job.select(Job.job_id, Job.wake_ms)
        .where(Job.wake_ms >= 0, Job.owner == owner)
        .order_by(Job.wake_ms)
        .limit(TIMERS_AT_ONCE)
    )
)


@dataclass(frozen=True)
class Timers:
    """Fires the timers, which are the `wake_ms` of live jobs."""

    store: Store
    jobs: JobSaver
    dispatcher: Dispatcher

    def fire(self) -> int | None:
        """Wakes some of the jobs that are due. Returns when to call again; None if no job is live."""
        with self.store.db.read():
            upcoming = _UPCOMING.tuples(self.store.node)
        now_ms = self.store.now_ms()
        if not (due := [job_id for job_id, wake_ms in upcoming if wake_ms <= now_ms]):
            return upcoming[0][1] if upcoming else None
        together_or_alone(due, self._wake, self._give_up)
        return now_ms

    def _wake(self, job_ids: Sequence[str]) -> None:
        with self.dispatcher.write():
            for job in self.jobs.owned_by(self.store.node, job_ids):
                if job.wake_ms is not None:
                    self.dispatcher.on_timer(job)

    def _give_up(self, job_id: str, error: Exception) -> None:
        self.dispatcher.give_up(job_id, "keep the job's deadlines", error)
