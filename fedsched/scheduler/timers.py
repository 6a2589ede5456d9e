"""The work that no request sets off: timers, and picking up after a node that is gone."""

import logging
from collections.abc import Sequence

from fedsched.core.coordination import state as events
from fedsched.core.errors import Unavailable
from fedsched.core.status import Status
from fedsched.db.models import Job, Node, Outbox, Task
from fedsched.db.prepared import Prepared
from fedsched.operation.job_saver import JobSaver
from fedsched.operation.store import Store
from fedsched.scheduler.initiator.coordinator import Coordinator
from fedsched.scheduler.member.cores import Cores
from fedsched.scheduler.member.handlers import Membership
from fedsched.scheduler.tasks.controller import TaskController
from fedsched.scheduler.tasks.runner import Runner
from fedsched.worker.engine import Outcome

log = logging.getLogger(__name__)

TIMERS_AT_ONCE = 32
BROKEN_TIMER_PAUSE_MS = 5000


_UPCOMING = Prepared(
    lambda owner: (
        Job.select(Job.job_id, Job.wake_ms)
        .where(Job.wake_ms >= 0, Job.owner == owner)
        .order_by(Job.wake_ms)
        .limit(TIMERS_AT_ONCE)
    )
)
_WITH_LIVE_TASKS = Prepared(
    lambda: Task.select(Task.live_job).where(Task.live_job > "").distinct().order_by(Task.live_job)
)
_LIVE = Prepared(
    lambda owner: Job.select(Job.job_id).where(Job.wake_ms >= 0, Job.owner == owner).order_by(Job.wake_ms)
)
_DISMISS = Prepared(lambda node: Node.delete().where(Node.id == node))
_ADOPT_OUTBOX = Prepared(lambda old, new: Outbox.update(owner=new, problem=None).where(Outbox.owner == old))


class Upkeep:
    def __init__(
        self,
        store: Store,
        jobs: JobSaver,
        coordinator: Coordinator,
        membership: Membership,
        tasks: TaskController,
        runner: Runner,
        cores: Cores,
    ) -> None:
        self._store = store
        self._jobs = jobs
        self._coordinator = coordinator
        self._membership = membership
        self._tasks = tasks
        self._runner = runner
        self._cores_seen = store.capacity.now()
        self._cores = cores

    def fire_timers(self) -> int | None:
        """Wakes some of the jobs that are due. Returns when to call again; None if no job is live."""
        store = self._store
        with store.db.read():
            upcoming = _UPCOMING.tuples(store.node)
        now_ms = store.now_ms()
        if not (due := [job_id for job_id, wake_ms in upcoming if wake_ms <= now_ms]):
            return upcoming[0][1] if upcoming else None
        try:
            self._wake(due)
        except Unavailable:
            raise
        except Exception:
            for job_id in due:
                self._wake_alone(job_id)
        return now_ms

    def _wake(self, job_ids: Sequence[str]) -> None:
        with self._store.db.write():
            for job in self._owned(job_ids, self._store.node):
                if job.wake_ms is None:
                    continue
                if job.initiator == self._store.party_id:
                    self._coordinator.handle(job, events.Tick())
                else:
                    self._membership.tick(job)

    def _wake_alone(self, job_id: str) -> None:
        """One job's trouble must not stop the clock for the others."""
        try:
            self._wake([job_id])
        except Unavailable:
            raise
        except Exception:
            log.exception("A job's timer failed.", extra={"job_id": job_id})
            with self._store.db.write():
                self._jobs.wake_at(self._jobs.find(job_id), self._store.now_ms() + BROKEN_TIMER_PAUSE_MS)

    def take_over(self, node: str) -> None:
        """Inside a write transaction. Deleting the node's row fences it off; its tasks count as lost."""
        store, jobs = self._store, self._jobs
        _DISMISS.execute(node)
        _ADOPT_OUTBOX.execute(node, store.node)
        jobs.flush()
        for job in self._owned(
            [job_id for (job_id,) in _LIVE.tuples(node) + _WITH_LIVE_TASKS.tuples()], node
        ):
            jobs.change(job, owner=store.node)
            if job.initiator == store.party_id:
                self._coordinator.handle(job, events.Resumed())
            elif job.ended_ms is None:
                self._membership.resume(job)
            self._lose_unknown(job, "the server that ran it stopped")
            self._tasks.launch_ready(job)
        self._cores.hand_out_later()
        store.remove_after_commit(store.data.scratch / node)
        store.after_commit(lambda: store.signals.on_timer(0))

    def sweep(self) -> None:
        """Brings this node's processes in line with the rows, whatever signal or commit went unnoticed."""
        store = self._store
        self._runner.record_endings()
        if (cores := store.capacity.now()) != self._cores_seen:
            with store.db.write():
                self._cores.hand_out()
            self._cores_seen = cores
        with store.db.read():
            job_ids = [job_id for (job_id,) in _WITH_LIVE_TASKS.tuples()]
        if job_ids:
            self.attend(job_ids)

    def attend(self, job_ids: Sequence[str]) -> None:
        with self._store.db.write():
            for job in self._owned(job_ids, self._store.node):
                self._lose_unknown(job, "its server could not start it")
                self._tasks.steer_all(job)

    def _owned(self, job_ids: Sequence[str], node: str) -> list[Job]:
        return [
            job
            for job in map(self._jobs.get, dict.fromkeys(job_ids))
            if job is not None and job.owner == node
        ]

    def _lose_unknown(self, job: Job, why: str) -> None:
        known = set(self._runner.keys())
        for task in [
            task for task in self._tasks.live(job) if task.status == Status.RUNNING and task.key not in known
        ]:
            log.warning("Task %s is lost: %s.", task.key, why, extra={"job_id": job.job_id})
            self._tasks.finish(task.key, Outcome(error=why, lost=True))
