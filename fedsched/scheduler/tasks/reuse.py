"""Decides which finished tasks a later job or run can build on."""

import logging
from dataclasses import dataclass

from fedsched.core.errors import Invalid
from fedsched.core.protocol.encoding import Reply, done
from fedsched.core.protocol.reports import CHECKPOINTS_REPORTED_MAX, Cause, Consent, Findings, Reusable
from fedsched.core.spec.plan import Plan
from fedsched.core.spec.quorum import exchanges
from fedsched.core.status import Status
from fedsched.core.tasks import Seat
from fedsched.db.models import Job, Task
from fedsched.operation.access import sweeps
from fedsched.operation.files import Checksum, damage, share
from fedsched.operation.job_saver import JobSaver
from fedsched.operation.store import Store
from fedsched.scheduler.tasks import checkpoints
from fedsched.scheduler.tasks.inputs import Inputs, Outputs
from fedsched.trust.policy import Agreement

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Reuse:
    """Compares tasks with earlier ones, inside the caller's transaction."""

    store: Store
    jobs: JobSaver
    inputs: Inputs

    def _own_seats(self, plan: Plan, step: str) -> list[Seat]:
        return [seat for seat in plan.seats[step] if seat.party_id == self.store.party_id]

    def offer(self, job: Job) -> Reply:
        """The steps that this party can take from the job that `job` reuses."""
        plan = self.jobs.plan(job)
        steps = [
            step
            for step in (plan.order if job.consent == Consent.ACCEPTED else ())
            if all(self._reusable(job, step, seat) for seat in self._own_seats(plan, step))
        ]
        return done(Reusable(steps=steps))

    def review(self, job: Job, agreement: Agreement | None) -> Findings:
        """What a rerun on these terms cannot build on here, and the checkpoints that it can go on from."""
        plan, latest, found = self.jobs.plan(job), self.jobs.latest_tasks(job), Findings()
        for step in plan.order:
            saved = []
            for seat in self._own_seats(plan, step):
                task = latest.get((step, seat))
                if cause := task and self._outdated(job, task, agreement):
                    found.causes[step] = cause
                if (cause or not self._intact(task)) and step not in found.gone[-1:]:
                    found.gone.append(step)
                if seat in plan.working_seats[step]:
                    saved.append(set(checkpoints.saved(self.store, task) if task and not cause else ()))
            if saved and (common := set.intersection(*saved)):
                found.checkpoints[step] = sorted(common)[-CHECKPOINTS_REPORTED_MAX:]
        return found

    def _outdated(self, job: Job, task: Task, agreement: Agreement | None) -> Cause | None:
        if Status(task.status).good and not self._intact(task):
            return "output"
        if not task.used:
            return None
        if self.inputs.tables_changed(job, task):
            return "table"
        info = self.store.catalog.components.get(task.used["component"])
        if info is None or info.digest != task.used["digest"]:
            return "code"
        try:
            return (
                None if task.used == self.inputs.used(job, task.step, task.key.seat, agreement) else "terms"
            )
        except Invalid:
            return "terms"

    def tables_changed(self, job: Job) -> bool:
        """Every attempt under the present consent counts, since a later one may never have started."""
        since_run = (job.agreement or {}).get("since_run", 0)
        tried = [task for task in self.jobs.tasks(job) if job.agreement and task.run >= since_run]
        tasks = {*tried, *self.jobs.latest_tasks(job).values()}
        replaced = sweeps.table_replaced(self.inputs.refs, job, self.jobs.plan(job))
        return replaced or any(self.inputs.tables_changed(job, task) for task in tasks)

    def _intact(self, task: Task | None) -> bool:
        if task is None or not Status(task.status).good:
            return False
        for name, output in (task.outputs or {}).items():
            if flaw := damage(self.store.data.root / output["file"], Checksum.recorded(output), quick=True):
                facts = task.step, name, task.job_id, flaw
                log.warning("The file of output %s.%s of job %s is %s, so it is not built on.", *facts)
                return False
        return True

    def _reusable(self, job: Job, step: str, seat: Seat) -> Task | None:
        """The earlier job's task that did just what this one would, given the same inputs."""
        plan = self.jobs.plan(job)
        earlier = self.jobs.get(plan.spec.reuse) if plan.spec.reuse else None
        if earlier is None or earlier.deleted or earlier is job:
            return None
        before = self.jobs.plan(earlier)
        if (
            job.initiator not in before.members
            or step not in before.spec.steps
            or before.spec.model != plan.spec.model
        ):
            return None
        if _shape(before, step) != _shape(plan, step):
            return None
        task = self.jobs.latest_task(earlier.job_id, step, seat)
        if task is None or not self._intact(task):
            return None
        try:
            return (
                task
                if seat not in plan.working_seats[step] or task.used == self.inputs.used(job, step, seat)
                else None
            )
        except Invalid:
            return None

    def take_over(self, job: Job, task: Task) -> tuple[Task, Outputs]:
        """The initiator's word is not enough: a step is reused only if its inputs here are the very same."""
        plan, seat, data = self.jobs.plan(job), task.key.seat, self.store.data
        earlier = self._reusable(job, task.step, seat)

        def same_source(step: str) -> bool:
            here = self.jobs.latest_task(job.job_id, step, seat)
            there = self.jobs.latest_task(earlier.job_id, step, seat) if earlier else None
            return here is not None and there is not None and here.reused_from == there.id

        sources = {
            ref.partition(".")[0] for refs in plan.spec.steps[task.step].inputs.values() for ref in refs
        }
        if earlier is None or not all(same_source(step) for step in sources if seat in plan.seats[step]):
            raise Invalid("the earlier job's result can no longer be used")
        if earlier.absent != task.absent and exchanges(
            plan, task.step, seat.role, self.store.catalog.pinned(plan.packages)
        ):
            raise Invalid("the earlier job ran the step with other parties")
        outputs: Outputs = {}
        for name, output in (earlier.outputs or {}).items():
            file = data.outputs(task.key) / name
            share(data.root / output["file"], file)
            outputs[name] = {**output, "file": self.store.relative(file)}
        return earlier, outputs


def _shape(plan: Plan, step: str) -> object:
    definition = plan.spec.steps[step]
    return definition.uses, definition.inputs, plan.seats[step], plan.working_seats[step]
