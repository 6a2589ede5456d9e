"""Takes over from a node that has died, and brings this node's processes in line with the database."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from fedsched.core.coordination import state as events
from fedsched.core.status import Status
from fedsched.core.tasks import TaskKey
from fedsched.db.database import is_outage
from fedsched.db.models import Job, Node, Outbox, Task
from fedsched.db.prepared import Prepared
from fedsched.operation.job_saver import JobSaver
from fedsched.operation.store import Store
from fedsched.scheduler.dispatch import Dispatcher, together_or_alone
from fedsched.scheduler.effects import savepoint
from fedsched.scheduler.initiator.coordinator import Coordinator
from fedsched.scheduler.member.cores import Cores
from fedsched.scheduler.member.liveness import Liveness
from fedsched.scheduler.tasks.controller import TaskController
from fedsched.scheduler.tasks.launcher import Launcher
from fedsched.scheduler.tasks.runner import Runner
from fedsched.worker.engine import Outcome

log = logging.getLogger(__name__)

_WITH_LIVE_TASKS = Prepared(
    lambda: Task.select(Task.live_job).where(Task.live_job > "").distinct().order_by(Task.live_job)
)
_LIVE = Prepared(
    lambda owner: Job.select(Job.job_id).where(Job.wake_ms >= 0, Job.owner == owner).order_by(Job.wake_ms)
)
_DISMISS = Prepared(lambda node: Node.delete().where(Node.id == node))
_ADOPT_OUTBOX = Prepared(lambda old, new: Outbox.update(owner=new, problem=None).where(Outbox.owner == old))


@dataclass
class Recovery:
    """Repairs what a crash, a missed signal or another node has left out of step."""

    store: Store
    jobs: JobSaver
    dispatcher: Dispatcher
    coordinator: Coordinator
    liveness: Liveness
    cores: Cores
    tasks: TaskController
    launcher: Launcher
    runner: Runner

    def __post_init__(self) -> None:
        self._cores_seen = self.store.capacity.now()

    def adopt_restored(self) -> None:
        """Inside `Dispatcher.write`. A restore runs as no node, so the commands that it leaves have no owner."""
        _ADOPT_OUTBOX.execute("", self.store.node)

    def take_over(self, node: str) -> None:
        """Inside `Dispatcher.write`. Deleting the node's row fences it off; its tasks count as lost."""
        store, jobs = self.store, self.jobs
        _DISMISS.execute(node)
        _ADOPT_OUTBOX.execute(node, store.node)
        jobs.flush()
        for job in jobs.owned_by(
            node, [job_id for (job_id,) in _LIVE.tuples(node) + _WITH_LIVE_TASKS.tuples()]
        ):
            jobs.change(job, owner=store.node)
            if jobs.leads(job):
                self.coordinator.handle(job, events.Resumed())
            elif job.ended_ms is None:
                self.liveness.restart(job)  # While this party was down, it could hear nothing.
            self._lose_unknown(job, "the server that ran it stopped")
            self.launcher.launch_ready(job)
        self.cores.admit_later()
        store.remove_after_commit(store.data.scratch / node)
        store.after_commit(partial(store.signals.timer_set, 0))

    def sweep(self) -> None:
        """Catches up on whatever signal or commit went unnoticed."""
        self.runner.record_endings()
        if (cores := self.store.capacity.now()) != self._cores_seen:
            with self.dispatcher.write():
                self.cores.admit()
            self._cores_seen = cores
        with self.store.db.read():
            job_ids = [job_id for (job_id,) in _WITH_LIVE_TASKS.tuples()]
        if job_ids:
            self.reconcile(job_ids)

    def reconcile(self, job_ids: Sequence[str]) -> None:
        """Starts, updates or stops these jobs' processes, as their rows say."""
        together_or_alone(job_ids, self._reconcile, self._give_up)

    def _give_up(self, job_id: str, error: Exception) -> None:
        self.dispatcher.give_up(job_id, "look after the job's tasks", error)

    def _reconcile(self, job_ids: Sequence[str]) -> None:
        with self.dispatcher.write():
            for job in self.jobs.owned_by(self.store.node, job_ids):
                self._lose_unknown(job, "its server could not start it")
                self.launcher.launch_ready(job)
                for task in self.jobs.live_tasks(job):
                    self.launcher.update_process(job, task)

    def _lose_unknown(self, job: Job, why: str) -> None:
        known = set(self.runner.keys())
        running = [task for task in self.jobs.live_tasks(job) if task.status == Status.RUNNING]
        for task in running:
            if task.key not in known:
                log.warning("Task %s is lost: %s.", task.key, why, extra={"job_id": job.job_id})
                self._lose(task.key, why)

    def _lose(self, key: TaskKey, why: str) -> None:
        """One task's unreadable files must not keep a server from starting."""
        try:
            with savepoint(self.store, self.jobs):
                self.tasks.finish(key, Outcome(error=why, lost=True))
        except Exception as error:
            if is_outage(error):
                raise
            log.exception("What task %s left could not be stored.", key, extra={"job_id": key.job_id})
            self.tasks.fail(key, why)
