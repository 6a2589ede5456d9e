"""This party's own tasks, from the initiator's `create` to the report of their end."""

import json
import logging
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from fedsched.core.errors import Invalid, NotFound
from fedsched.core.protocol import commands
from fedsched.core.protocol.encoding import Reply, done
from fedsched.core.protocol.reports import CHECKPOINTS_REPORTED_MAX, Consent, Reservation, Reusable, TaskFact
from fedsched.core.spec.spec import MODEL_OUTPUT
from fedsched.core.status import Status
from fedsched.core.tasks import Seat, TaskKey
from fedsched.db.models import Job, Task
from fedsched.operation.access import audit
from fedsched.operation.access.quotas import Quotas
from fedsched.operation.data.results import add_metrics, metrics_of
from fedsched.operation.files import own_bytes, share
from fedsched.operation.job_saver import JobSaver
from fedsched.operation.store import Store
from fedsched.operation.tracing.stored import journal_of
from fedsched.scheduler.federated import FederatedScheduler
from fedsched.scheduler.member.cores import Cores
from fedsched.scheduler.tasks.inputs import Orders
from fedsched.scheduler.tasks.runner import Runner
from fedsched.worker.engine import Outcome

log = logging.getLogger(__name__)

VERSIONS_SEARCHED_MAX = 1000
# Of one job's tasks that take no core, at most this many run at once.
FREE_TASKS_MAX = 32


class TaskController:
    """Every method runs inside the caller's write transaction.

    A task is committed as running before its process exists, so no version can start twice. It ends only
    when its processes are gone.
    """

    def __init__(
        self,
        store: Store,
        jobs: JobSaver,
        federated: FederatedScheduler,
        cores: Cores,
        orders: Orders,
        runner: Runner,
        quotas: Quotas,
    ) -> None:
        self._store = store
        self._jobs = jobs
        self._federated = federated
        self._cores = cores
        self._orders = orders
        self._runner = runner
        self._quotas = quotas

    def is_polled(self, job: Job) -> bool:
        if job.initiator == self._store.party_id:
            return False
        return self._store.settings.reports == "poll" or self._jobs.plan(job).spec.polled

    def live(self, job: Job) -> list[Task]:
        return self._jobs.live_tasks(job)

    def create(self, job: Job, command: commands.CreateTask) -> Reply:
        plan, key = self._jobs.plan(job), command.key
        if key.seat not in plan.seats.get(key.step, ()):
            raise Invalid(f"The job has no step {key.step} for role {key.role} at party {key.party_id}.")
        if job.ended_ms is not None or job.consent != Consent.ACCEPTED or self._jobs.task(key) is not None:
            return done(effective=False)
        if sum((task.step, task.role) == (key.step, key.role) for task in self.live(job)) >= 2:
            raise Invalid(f"Step {key.step} has two versions here that have not ended.")
        self._jobs.add_task(job, key, cores=plan.task_cores(key.step, key.seat), resume_at=command.resume_at)
        return done()

    def _answer(self, task: Task | None, effective: bool) -> Reply:
        return done(_fact(task) if task else None, effective)

    def _waiting(self, job: Job, command: commands.TaskCommand) -> tuple[Task | None, bool]:
        task = self._jobs.task(command.key)
        if task is None and job.ended_ms is None and job.consent == Consent.ACCEPTED:
            raise NotFound(f"Task {command.step} version {command.version} was never created.")
        return task, task is not None and task.status == Status.WAITING and job.ended_ms is None

    def start(self, job: Job, command: commands.StartTask) -> Reply:
        task, waiting = self._waiting(job, command)
        if task is not None and waiting:
            self._jobs.change_task(job, task, status=Status.READY, user_id=command.user_id)
            self.launch_ready(job)
        return self._answer(task, waiting)

    def reuse(self, job: Job, command: commands.SetTaskStatus) -> Reply:
        task, waiting = self._waiting(job, command)
        if task is not None and waiting:
            try:
                earlier, outputs = self._orders.taken_over(job, task)
            except Invalid as error:
                self._end(job, task, Status.FAILED, reason=error.message, lost=True)
            else:
                add_metrics(task.key, metrics_of(earlier))
                self._record(job, task, "task.reuse", {**(earlier.used or {}), "from_job": earlier.job_id})
                taken = {
                    "outputs": outputs,
                    "summary": earlier.summary,
                    "used": earlier.used,
                    "reused_from": earlier.id,
                }
                self._end(job, task, Status.PASS, reason=f"Reused from job {earlier.job_id}.", **taken)
        return self._answer(task, waiting)

    def check_inheritance(self, job: Job, command: commands.CheckInheritance) -> Reply:
        plan, me = self._jobs.plan(job), self._store.party_id
        steps = [
            step
            for step in (plan.order if job.consent == Consent.ACCEPTED else ())
            if all(self._orders.reusable(job, step, seat) for seat in plan.seats[step] if seat.party_id == me)
        ]
        return done(Reusable(steps=steps))

    def gone(self, job: Job) -> list[str]:
        """The steps that a rerun cannot build on here."""
        plan, latest = self._jobs.plan(job), self._jobs.latest_tasks(job)
        own = [
            (step, seat)
            for step in plan.order
            for seat in plan.seats[step]
            if seat.party_id == self._store.party_id
        ]
        return list(
            dict.fromkeys(step for step, seat in own if not self._orders.intact(latest.get((step, seat))))
        )

    def collect(self, job: Job, command: commands.CollectTask) -> Reply:
        task, _ = self._waiting(job, command)
        return self._answer(task, task is not None)

    def update(self, job: Job, command: commands.UpdateTask) -> Reply:
        task = self._jobs.task(command.key)
        if task is None or task.live_job is None:
            return done(effective=False)
        ended = {*map(tuple, task.partners_ended or ()), *command.ended} & {
            *self._jobs.plan(job).seats[task.step]
        }
        self._jobs.change_task(job, task, partners_ended=sorted(ended))
        self._steer(job, task)
        return done()

    def stop(self, job: Job, command: commands.StopTask) -> Reply:
        task = self._jobs.task(command.key)
        return self._answer(task, task is not None and self._stop(job, task, command.status, command.reason))

    def stop_all(self, job: Job, status: Status, reason: str, lost: bool = False) -> bool:
        stopped = [self._stop(job, task, status, reason, lost) for task in self.live(job)]
        return any(stopped)

    def _stop(self, job: Job, task: Task, status: Status, reason: str, lost: bool = False) -> bool:
        if task.live_job is None or task.stopping:
            return False
        if task.status == Status.RUNNING:
            self._jobs.change_task(job, task, stopping=status, reason=reason, lost=lost)
            self._steer(job, task)
        else:
            self._end(job, task, status, reason=reason, lost=lost)
        return True

    def clean(self, job: Job, command: commands.CleanTask) -> Reply:
        task = self._jobs.task(command.key)
        if effective := task is not None and task.status == Status.SUCCESS:
            self._store.remove_after_commit(self._store.data.checkpoints(command.key))
        return done(effective=effective)

    def remove_leftovers(self, job: Job) -> bool:
        if effective := job.ended_ms is not None and not self.live(job):
            self._store.remove_after_commit(self._store.data.leftovers(job.job_id))
        return effective

    def steer_all(self, job: Job) -> None:
        """Brings the processes in line with the rows, after another node has changed those."""
        self.launch_ready(job)
        for task in self.live(job):
            self._steer(job, task)

    def _steer(self, job: Job, task: Task) -> None:
        if job.owner != self._store.node:
            self._jobs.nudge_owner(job)
        elif task.status == Status.RUNNING:
            ended = [Seat(*seat) for seat in task.partners_ended or ()]
            self._store.after_commit(partial(self._runner.steer, task.key, bool(task.stopping), ended))

    def launch_ready(self, job: Job) -> None:
        for task in self.live(job):
            if task.status != Status.READY:
                continue
            if job.owner != self._store.node:
                self._jobs.nudge_owner(job)
                return
            try:
                self._launch(job, task)
            except Invalid as error:
                self._end(job, task, Status.FAILED, reason=error.message)

    def _launch(self, job: Job, task: Task) -> None:
        plan = self._jobs.plan(job)
        if task.key.seat not in plan.working_seats[task.step]:
            outputs = self._orders.passed_through(job, task)
            self._end(job, task, Status.PASS, reason="Skipped, since need_run is false.", outputs=outputs)
            return
        if task.cores and job.hold != Reservation.HELD:
            self._end(job, task, Status.FAILED, reason="the job no longer held its cores there", lost=True)
            return
        # What it waits for here is an earlier attempt that is being stopped, so the grace period bounds it.
        running = [other for other in self.live(job) if other.status == Status.RUNNING]
        if task.cores and sum(other.cores for other in running) + task.cores > job.cores:
            return
        if sum(not other.cores for other in running) >= FREE_TASKS_MAX and not task.cores:
            return
        if any((other.step, other.role) == (task.step, task.role) for other in running):
            return
        used = self._orders.used(job, task.step, task.key.seat)
        order = self._orders.order(job, task, used)
        self._carry_checkpoint(task)
        self._jobs.change_task(job, task, status=Status.RUNNING, used=used)
        self._record(job, task, "task.start", used)
        log.info(
            "Step %s starts as %s, attempt %d, for user %r.",
            task.step,
            task.role,
            task.version,
            task.user_id or job.user,
            extra={"job_id": job.job_id},
        )
        self._store.after_commit(partial(self._runner.start, order, job.run, job.digest))
        if task.partners_ended:
            self._steer(job, task)

    def _record(self, job: Job, task: Task, action: str, used: dict[str, Any]) -> None:
        """The parameters are left out: the digest of the spec in the job's own entry stands for them."""
        model = self._jobs.plan(job).spec.model
        facts = {name: value for name, value in used.items() if name != "parameters"}
        place = {"step": task.step, "role": task.role, "version": task.version, "user_id": task.user_id}
        audit.record(
            self._store,
            action,
            job.job_id,
            f"party:{job.initiator}",
            **place,
            **facts,
            model=model and model.version,
        )

    def finish(self, key: TaskKey, outcome: Outcome) -> None:
        job, task = self._jobs.get(key.job_id), self._jobs.task(key)
        if job is None or task is None or task.status != Status.RUNNING:
            return
        add_metrics(key, [(metric.name, metric.value, metric.iteration) for metric in outcome.metrics])
        rows = [span.row() for span in outcome.spans]
        spans = json.dumps(rows, separators=(",", ":")) if rows else journal_of(self._store, key)
        self._jobs.change_task(job, task, spans=spans)
        if task.stopping:
            self._end(job, task, Status(task.stopping))
        elif outcome.error is not None:
            self._end(job, task, Status.FAILED, reason=outcome.error, lost=outcome.lost)
        else:
            folder = self._store.data.outputs(key)
            outputs = {
                name: {**asdict(output), "file": self._store.relative(folder / output.file)}
                for name, output in outcome.outputs.items()
            }
            self._quotas.charge(job, own_bytes(folder / output.file for output in outcome.outputs.values()))
            self._end(job, task, Status.SUCCESS, reason=None, outputs=outputs, summary=outcome.summary)
        if job.hold != Reservation.HELD:
            self._cores.hand_out_later()
        self.launch_ready(job)
        self.remove_leftovers(job)

    def _end(self, job: Job, task: Task, status: Status, **fields: Any) -> None:
        numbers = self._checkpoints(task)
        self._jobs.change_task(
            job, task, status=status, checkpoints=numbers[-CHECKPOINTS_REPORTED_MAX:] or None, **fields
        )
        # Nobody polls for a task that was stopped with its job.
        if not self.is_polled(job) or job.ended_ms is not None or task.run != job.run:
            place = {"step": task.step, "version": task.version}
            self._federated.post_to_initiator(job, commands.ReportTask, task.role, **place, fact=_fact(task))

    def _resume_file(self, task: Task) -> Path | None:
        if task.resume_at is None:
            return None
        versions = range(task.version, max(-1, task.version - VERSIONS_SEARCHED_MAX), -1)
        files = (
            self._store.data.checkpoints(task.key._replace(version=v)) / str(task.resume_at) for v in versions
        )
        return next((file for file in files if file.exists()), None)

    def _carry_checkpoint(self, task: Task) -> None:
        """Each version has a folder of its own, so what an older one saved later, or still saves, is never read."""
        folder = self._store.data.checkpoints(task.key)
        if task.resume_at is not None:
            if (file := self._resume_file(task)) is None:
                raise Invalid(f"its checkpoint {task.resume_at} is gone from the disk")
            if file.parent != folder:
                share(file, folder / file.name)
                self._store.remove_after_commit(file.parent)

    def _checkpoints(self, task: Task) -> list[int]:
        if task.started_ms is None:
            return [task.resume_at] if task.resume_at is not None and self._resume_file(task) else []
        folder = self._store.data.checkpoints(task.key)
        names = [file.name for file in folder.iterdir()] if folder.exists() else []
        return sorted(int(name) for name in names if name.isdecimal() and int(name) < 2**31)


def _fact(task: Task) -> TaskFact:
    return TaskFact(
        **task.key._asdict(),
        status=Status(task.status),
        reason=task.reason,
        lost=task.lost,
        started_ms=task.started_ms,
        ended_ms=task.ended_ms,
        saved_model=MODEL_OUTPUT in (task.outputs or {}) and task.used is not None,
        checkpoints=task.checkpoints or [],
    )
