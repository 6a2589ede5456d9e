"""Handles the initiator's commands about one task, and the end of a task's process."""

import json
from dataclasses import asdict, dataclass

from fedsched.core.errors import Invalid, NotFound
from fedsched.core.protocol import commands
from fedsched.core.protocol.encoding import Reply, done
from fedsched.core.protocol.reports import Consent, Reservation
from fedsched.core.status import Status
from fedsched.core.tasks import TaskKey
from fedsched.db.models import Job, Task
from fedsched.operation.access.quotas import Quotas
from fedsched.operation.data.results import add_metrics, metrics_of
from fedsched.operation.files import own_bytes
from fedsched.operation.job_saver import JobSaver
from fedsched.operation.store import Store
from fedsched.operation.tracing.stored import journal_of
from fedsched.scheduler.member.cores import Cores
from fedsched.scheduler.member.reports import fact_of
from fedsched.scheduler.tasks.launcher import Launcher
from fedsched.scheduler.tasks.reuse import Reuse
from fedsched.worker.engine import Outcome


@dataclass(frozen=True)
class TaskController:
    """Creates, starts, stops and finishes this party's tasks, inside `Dispatcher.write`."""

    store: Store
    jobs: JobSaver
    cores: Cores
    launcher: Launcher
    reuse: Reuse
    quotas: Quotas

    def create(self, job: Job, command: commands.CreateTask) -> Reply:
        plan, key = self.jobs.plan(job), command.key
        if key.seat not in plan.seats.get(key.step, ()):
            raise Invalid(f"The job has no step {key.step} for role {key.role} at party {key.party_id}.")
        if key.party_id in command.absent or plan.spec.short_roles(command.absent):
            raise Invalid(f"Step {key.step} would run with fewer parties than the job's quorum allows.")
        if job.ended_ms is not None or job.consent != Consent.ACCEPTED or self.jobs.task(key) is not None:
            return done(effective=False)
        if sum((task.step, task.role) == (key.step, key.role) for task in self.jobs.live_tasks(job)) >= 2:
            raise Invalid(f"Step {key.step} has two versions here that have not ended.")
        cores = plan.task_cores(key.step, key.seat)
        self.jobs.add_task(job, key, cores=cores, resume_at=command.resume_at, absent=command.absent or None)
        return done()

    def _waiting(self, job: Job, command: commands.TaskCommand) -> tuple[Task | None, bool]:
        task = self.jobs.task(command.key)
        if task is None and job.ended_ms is None and job.consent == Consent.ACCEPTED:
            raise NotFound(f"Task {command.step} version {command.version} was never created.")
        return task, task is not None and task.status == Status.WAITING and job.ended_ms is None

    def start(self, job: Job, command: commands.StartTask) -> Reply:
        task, waiting = self._waiting(job, command)
        if task is not None and waiting:
            self.jobs.change_task(job, task, status=Status.READY, user_id=command.user_id)
            self.launcher.launch_ready(job)
        return _answer(task, waiting)

    def pass_over(self, job: Job, command: commands.SetTaskStatus) -> Reply:
        """Ends a task with the results of the job that is reused."""
        task, waiting = self._waiting(job, command)
        if task is not None and waiting:
            try:
                earlier, outputs = self.reuse.take_over(job, task)
            except Invalid as error:
                self.launcher.end(job, task, Status.FAILED, reason=error.message, lost=True)
            else:
                add_metrics(task.key, metrics_of(earlier))
                self.launcher.audit(
                    job, task, "task.reuse", {**(earlier.used or {}), "from_job": earlier.job_id}
                )
                taken = {name: getattr(earlier, name) for name in ("summary", "warnings", "used")}
                taken["reused_from"] = earlier.id
                reason = f"Reused from job {earlier.job_id}."
                self.launcher.end(job, task, Status.PASS, reason=reason, outputs=outputs, **taken)
        return _answer(task, waiting)

    def collect(self, job: Job, command: commands.CollectTask) -> Reply:
        task, _ = self._waiting(job, command)
        return _answer(task, task is not None)

    def update(self, job: Job, command: commands.UpdateTask) -> Reply:
        task = self.jobs.task(command.key)
        if task is None or task.live_job is None:
            return done(effective=False)
        ended = {*map(tuple, task.partners_ended or ()), *command.ended}
        self.jobs.change_task(
            job, task, partners_ended=sorted(ended & {*self.jobs.plan(job).seats[task.step]})
        )
        self.launcher.update_process(job, task)
        return done()

    def stop(self, job: Job, command: commands.StopTask) -> Reply:
        task = self.jobs.task(command.key)
        return _answer(task, task is not None and self._stop(job, task, command.status, command.reason))

    def stop_all(self, job: Job, status: Status, reason: str, lost: bool = False) -> bool:
        stopped = [self._stop(job, task, status, reason, lost) for task in self.jobs.live_tasks(job)]
        return any(stopped)

    def _stop(self, job: Job, task: Task, status: Status, reason: str, lost: bool = False) -> bool:
        if task.live_job is None or task.stopping:
            return False
        if task.status == Status.RUNNING:
            self.jobs.change_task(job, task, stopping=status, reason=reason, lost=lost)
            self.launcher.update_process(job, task)
        else:
            self.launcher.end(job, task, status, reason=reason, lost=lost)
        return True

    def clean(self, command: commands.CleanTask) -> Reply:
        task = self.jobs.task(command.key)
        if effective := task is not None and task.status == Status.SUCCESS:
            self.store.remove_after_commit(self.store.data.checkpoints(command.key))
        return done(effective=effective)

    def remove_leftovers(self, job: Job) -> bool:
        if effective := job.ended_ms is not None and not self.jobs.live_tasks(job):
            self.store.remove_after_commit(self.store.data.leftovers(job.job_id))
            if job.status == Status.SUCCESS:
                self.store.remove_after_commit(self.store.data.all_checkpoints(job.job_id))
        return effective

    def finish(self, key: TaskKey, outcome: Outcome) -> None:
        """Records the end of a task whose processes are gone."""
        job, task = self.jobs.get(key.job_id), self.jobs.task(key)
        if job is None or task is None or task.status != Status.RUNNING:
            return
        add_metrics(key, [(metric.name, metric.value, metric.iteration) for metric in outcome.metrics])
        rows = [span.row() for span in outcome.spans]
        spans = json.dumps(rows, separators=(",", ":")) if rows else journal_of(self.store, key)
        self.jobs.change_task(job, task, spans=spans)
        if task.stopping:
            self.launcher.end(job, task, Status(task.stopping))
        elif outcome.error is not None:
            self.launcher.end(job, task, Status.FAILED, reason=outcome.error, lost=outcome.lost)
        else:
            folder = self.store.data.outputs(key)
            outputs = {
                name: {**asdict(output), "file": self.store.relative(folder / output.file)}
                for name, output in outcome.outputs.items()
            }
            self.quotas.charge(job, own_bytes(folder / output.file for output in outcome.outputs.values()))
            made = {"outputs": outputs, "summary": outcome.summary, "warnings": outcome.warnings or None}
            self.launcher.end(job, task, Status.SUCCESS, reason=None, **made)
        self._after_end(job)

    def fail(self, key: TaskKey, reason: str) -> None:
        """Like `finish`, but stores nothing that came from the task, and reads none of its files."""
        job, task = self.jobs.get(key.job_id), self.jobs.task(key)
        if job is not None and task is not None and task.status == Status.RUNNING:
            status = Status(task.stopping or Status.FAILED)
            self.jobs.change_task(job, task, status=status, reason=task.reason if task.stopping else reason)
            self.launcher.reports.send_task_end(job, task)
            self._after_end(job)

    def write_off(self, key: TaskKey) -> None:
        """Frees the cores of a task whose job has been given up. It changes only the task's row, and tells nobody."""
        ended = {"status": Status.FAILED, "live_job": None, "ended_ms": self.store.now_ms()}
        place = (getattr(Task, name) == value for name, value in key._asdict().items())
        Task.update(**ended).where(Task.status == Status.RUNNING, *place).execute()
        self.cores.admit_later()

    def _after_end(self, job: Job) -> None:
        if job.hold != Reservation.HELD:
            self.cores.admit_later()
        self.launcher.launch_ready(job)
        self.remove_leftovers(job)


def _answer(task: Task | None, effective: bool) -> Reply:
    return done(fact_of(task) if task else None, effective)
