"""What a task is given to work on, and what it can take over from earlier work instead."""

from pathlib import Path
from typing import Any

from fedsched.core.errors import Invalid
from fedsched.core.spec.plan import Plan
from fedsched.core.spec.spec import MODEL_OUTPUT
from fedsched.core.status import Status
from fedsched.core.tasks import Seat
from fedsched.db.models import Job, Task
from fedsched.operation.data.models import Models
from fedsched.operation.data.table_refs import TableFile, TableRefs
from fedsched.operation.files import share
from fedsched.operation.job_saver import JobSaver
from fedsched.operation.store import Store
from fedsched.scheduler.member.preflight import Examiner
from fedsched.worker.engine import TaskInputs

Outputs = dict[str, dict[str, Any]]


class Orders:
    """Every method runs inside the caller's transaction. `Invalid` says why a task cannot be run."""

    def __init__(
        self, store: Store, jobs: JobSaver, examiner: Examiner, sources: TableRefs, models: Models
    ) -> None:
        self._store = store
        self._jobs = jobs
        self._examiner = examiner
        self._sources = sources
        self._models = models

    def used(self, job: Job, step: str, seat: Seat) -> dict[str, Any]:
        """All that a task's result depends on at this party, apart from the steps before it."""
        plan = self._jobs.plan(job)
        uses = plan.spec.steps[step].uses
        if (info := self._examiner.catalog.components.get(uses)) is None:
            raise Invalid(f"the component {uses} is no longer installed")
        parameters, tables = self._examiner.arguments(plan, step, seat)
        versions = {name: self._source(job, name, seat.role).version for name in tables.values()}
        return {"component": uses, "digest": info.digest, "parameters": parameters, "tables": versions}

    def _source(self, job: Job, name: str, role: str) -> TableFile:
        if (source := self._sources.find(name, role, job.initiator)) is None:
            raise Invalid(f"the table {name} is no longer there")
        if not set(self._sources.origins(name)) <= set(job.origins or ()):
            raise Invalid(f"the table {name} has been made from other data since the job was allowed")
        return source

    def order(self, job: Job, task: Task, used: dict[str, Any]) -> TaskInputs:
        plan, data, key = self._jobs.plan(job), self._store.data, task.key
        parties: dict[str, list[str]] = {}
        for seat in plan.working_seats[key.step]:
            parties.setdefault(seat.role, []).append(seat.party_id)
        inputs: dict[str, dict[str, Path | None]] = {
            slot: {
                reference: data.root / output["file"] if output else None
                for reference, output in found.items()
            }
            for slot, found in self._inputs(job, task).items()
        }
        # A second name keeps each table as it is now, should it be replaced while the task runs.
        tables = {
            name: data.mailbox(key).with_suffix(f".table{index}") for index, name in enumerate(used["tables"])
        }
        for name, pinned in tables.items():
            try:
                share(self._source(job, name, key.role).file, pinned, durable=False)
            except FileNotFoundError:
                raise Invalid(f"the file of table {name} is gone from the disk") from None
        model = plan.spec.model and self._models.share_file(plan.spec.model.version, key.step, key.role)
        return TaskInputs(
            key=key,
            component=used["component"],
            parameters=used["parameters"],
            parties=parties,
            cores=plan.spec.steps[key.step].cores,
            memory_bytes=plan.spec.steps[key.step].memory,
            user=task.user_id,
            folder=data.outputs(key),
            log=data.log(key),
            mailbox=data.mailbox(key),
            checkpoints=data.checkpoints(key),
            resume_at=task.resume_at,
            inputs=inputs,
            tables=tables,
            predicting=model is not None,
            model=model if model and model.exists() else None,
        )

    def _inputs(self, job: Job, task: Task) -> dict[str, dict[str, dict[str, Any] | None]]:
        plan, seat = self._jobs.plan(job), task.key.seat

        def find(reference: str) -> dict[str, Any] | None:
            source, _, name = reference.partition(".")
            if seat not in plan.seats[source]:
                return None
            maker = self._jobs.latest_task(job.job_id, source, seat)
            if maker is None or not Status(maker.status).good:
                raise Invalid(f"its input {reference} has not been made")
            output: dict[str, Any] | None = (maker.outputs or {}).get(name)
            return output

        return {
            slot: {ref: find(ref) for ref in references}
            for slot, references in plan.spec.steps[task.step].inputs.items()
        }

    def passed_through(self, job: Job, task: Task) -> Outputs:
        """A skipped task hands on its first table and its first model unchanged."""
        given = [output for found in self._inputs(job, task).values() for output in found.values() if output]
        info = self._examiner.catalog.components.get(self._jobs.plan(job).spec.steps[task.step].uses)
        outputs: Outputs = {}
        for output in reversed(given):
            names = [MODEL_OUTPUT] if output["rows"] is None else info.outputs if info else ["data"]
            outputs.update(dict.fromkeys(names, output))
        return outputs

    def intact(self, task: Task | None) -> bool:
        if task is None or not Status(task.status).good:
            return False
        return all(
            (self._store.data.root / output["file"]).exists() for output in (task.outputs or {}).values()
        )

    def reusable(self, job: Job, step: str, seat: Seat) -> Task | None:
        """The earlier job's task that did just what this one would, given the same inputs."""
        plan = self._jobs.plan(job)
        earlier = self._jobs.get(plan.spec.reuse) if plan.spec.reuse else None
        if earlier is None or earlier.deleted or earlier is job:
            return None
        before = self._jobs.plan(earlier)
        if (
            job.initiator not in before.members
            or step not in before.spec.steps
            or before.spec.model != plan.spec.model
        ):
            return None
        if _shape(before, step) != _shape(plan, step):
            return None
        task = self._jobs.latest_task(earlier.job_id, step, seat)
        if task is None or not self.intact(task):
            return None
        try:
            return (
                task
                if seat not in plan.working_seats[step] or task.used == self.used(job, step, seat)
                else None
            )
        except Invalid:
            return None

    def taken_over(self, job: Job, task: Task) -> tuple[Task, Outputs]:
        """The initiator's word is not enough: a step is reused only if its inputs here are the very same."""
        plan, seat, data = self._jobs.plan(job), task.key.seat, self._store.data
        earlier = self.reusable(job, task.step, seat)

        def same_source(step: str) -> bool:
            here = self._jobs.latest_task(job.job_id, step, seat)
            there = self._jobs.latest_task(earlier.job_id, step, seat) if earlier else None
            return here is not None and there is not None and here.reused_from == there.id

        sources = {
            ref.partition(".")[0] for refs in plan.spec.steps[task.step].inputs.values() for ref in refs
        }
        if earlier is None or not all(same_source(step) for step in sources if seat in plan.seats[step]):
            raise Invalid("the earlier job's result can no longer be used")
        outputs: Outputs = {}
        for name, output in (earlier.outputs or {}).items():
            file = data.outputs(task.key) / name
            share(data.root / output["file"], file)
            outputs[name] = {**output, "file": self._store.relative(file)}
        return earlier, outputs


def _shape(plan: Plan, step: str) -> object:
    definition = plan.spec.steps[step]
    return definition.uses, definition.inputs, plan.seats[step], plan.working_seats[step]
