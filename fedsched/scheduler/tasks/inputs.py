"""Gathers what a task is given to work on."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from fedsched.core.errors import Invalid
from fedsched.core.spec.prediction import selected_later
from fedsched.core.spec.preflight import talks
from fedsched.core.spec.spec import MODEL_OUTPUT, JobSpec
from fedsched.core.status import Status
from fedsched.core.tasks import Seat
from fedsched.db.models import Job, Task
from fedsched.operation.access import sweeps
from fedsched.operation.access.agreements import agreement_of
from fedsched.operation.access.footprints import Footprints
from fedsched.operation.data.models import Models
from fedsched.operation.data.table_refs import TableFile, TableRefs, job_named, versions_read
from fedsched.operation.files import Checksum, damage
from fedsched.operation.job_saver import JobSaver
from fedsched.operation.store import Store
from fedsched.trust.policy import Agreement
from fedsched.worker.engine import TaskInputs

Outputs = dict[str, dict[str, Any]]


@dataclass(frozen=True)
class Inputs:
    """Finds a task's parameters and files, inside the caller's transaction. `Invalid` says why it cannot run."""

    store: Store
    jobs: JobSaver
    footprints: Footprints
    refs: TableRefs
    models: Models

    def used(self, job: Job, step: str, seat: Seat, agreement: Agreement | None = None) -> dict[str, Any]:
        """All that a task's result depends on at this party, apart from the steps before it."""
        if (agreement := agreement or agreement_of(job)) is None:
            raise Invalid("the job was accepted by an earlier release, under no terms. Run it again")
        plan = self.jobs.plan(job)
        uses = plan.spec.steps[step].uses
        info = self.store.catalog.pinned(plan.packages).get(uses)
        if info is None or plan.packages.get(uses, info.digest) != info.digest:
            raise Invalid(f"the component {uses} is no longer installed")
        parameters, tables = self.footprints.arguments(plan, step, seat)
        versions = {name: self._source(job, name, seat.role).version for name in tables.values()}
        used: dict[str, Any] = {
            "component": uses,
            "digest": info.digest,
            "parameters": parameters,
            "tables": versions,
        }
        if earlier := {job_id for name in versions if (job_id := job_named(name))}:
            # Kept here, since the earlier job may be deleted or run again while its rows live on in this one.
            read = {each for job_id in earlier for each in versions_read(job_id, self.store.party_id)}
            used["made_from"] = [list(each) for each in sorted(read)]
        if info.package:
            used["package"] = info.package
        if agreement.columns:
            used["columns"] = agreement.columns
        if talks(plan, step, seat, info) != () and agreement.terms:
            used["terms"] = {partner: asdict(terms) for partner, terms in agreement.terms_for(uses).items()}
        return used

    def tables_changed(self, job: Job, task: Task) -> bool:
        """Whether a table that the task read has been replaced or deleted since."""
        read = (task.used or {}).get("tables", {})
        now = {name: self.refs.find(name, task.role, job.initiator) for name in read}
        return bool(read != {name: table and table.version for name, table in now.items()})

    def _source(self, job: Job, name: str, role: str) -> TableFile:
        if (source := self.refs.find(name, role, job.initiator)) is None:
            raise Invalid(f"the table {name} is no longer there")
        if sweeps.table_replaced(self.refs, job, self.jobs.plan(job)):
            raise Invalid("a table has been replaced since the sweep began")
        if not set(self.refs.origins(name)) <= set(job.origins or ()):
            raise Invalid(f"the table {name} has been made from other data since the job was allowed")
        return source

    def gather(self, job: Job, task: Task, used: dict[str, Any]) -> TaskInputs:
        plan, data, key = self.jobs.plan(job), self.store.data, task.key
        agreement = agreement_of(job)
        assert agreement is not None, "`used` has been called"
        # An attempt that failed may have told partners something, so trying other data takes a new consent.
        earlier = (self.jobs.task(key._replace(version=v)) for v in reversed(range(key.version)))
        before = next((each for each in earlier if each and each.used), None) if "terms" in used else None
        if before and before.run >= agreement.since_run and self.tables_changed(job, before):
            raise Invalid("a table has been replaced since its last attempt, so the job must be run again")
        parties: dict[str, list[str]] = {}
        for seat in plan.working_seats[key.step]:
            if seat.party_id not in (task.absent or ()):
                parties.setdefault(seat.role, []).append(seat.party_id)
        # Sizes are compared here. The task's own process compares digests, when it reads a file.
        checksums: dict[Path, Checksum | None] = {}

        def wire(reference: str, output: dict[str, Any]) -> Path:
            file: Path = data.root / output["file"]
            checksums[file] = Checksum.recorded(output)
            if flaw := damage(file, checksums[file], quick=True):
                raise Invalid(f"the file of its input {reference} is {flaw}")
            return file

        inputs = {
            slot: {ref: wire(ref, output) if output else None for ref, output in found.items()}
            for slot, found in self._inputs(job, task).items()
        }
        # Hard-link each table, so that replacing it does not affect the task.
        tables = {
            name: data.mailbox(key).with_suffix(f".table{index}") for index, name in enumerate(used["tables"])
        }
        to_copy = {}
        for name, pinned in tables.items():
            pinned.parent.mkdir(parents=True, exist_ok=True)
            pinned.unlink(missing_ok=True)
            table = self._source(job, name, key.role)
            checksums[pinned] = table.checksum
            if flaw := damage(table.file, table.checksum, quick=True):
                raise Invalid(f"the file of table {name} is {flaw}")
            try:
                pinned.hardlink_to(table.file)
            except FileNotFoundError:
                raise Invalid(f"the file of table {name} is gone from the disk") from None
            except OSError:
                to_copy[pinned] = table.file
        trained = plan.spec.model
        model = None
        if trained and (saved := self.models.share_file(trained.version, key.step, key.role)):
            model, checksums[saved[0]] = saved
        return TaskInputs(
            key=key,
            component=used["component"],
            package=used["digest"] if "package" in used else None,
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
            upstream=_upstream(plan.spec, key.step, key.seat),
            inputs=inputs,
            tables=tables,
            to_copy=to_copy,
            columns={
                name: [
                    globs for origin in self.refs.origins(name) for globs in agreement.columns.get(origin, ())
                ]
                for name in tables
            },
            terms=agreement.terms_for(used["component"]),
            predicting=plan.spec.model is not None,
            model=model,
            checksums={file: known for file, known in checksums.items() if known},
            selected_later=plan.spec.model is not None and selected_later(plan, key.step, key.seat),
        )

    def _inputs(self, job: Job, task: Task) -> dict[str, dict[str, dict[str, Any] | None]]:
        plan, seat = self.jobs.plan(job), task.key.seat

        def find(reference: str) -> dict[str, Any] | None:
            source, _, name = reference.partition(".")
            if seat not in plan.seats[source]:
                return None
            maker = self.jobs.latest_task(job.job_id, source, seat)
            if maker is None or not Status(maker.status).good:
                raise Invalid(f"its input {reference} has not been made")
            if maker.used and maker.used.get("columns") != (job.agreement or {}).get("columns"):
                raise Invalid(f"its input {reference} was made when other columns were granted")
            output: dict[str, Any] | None = (maker.outputs or {}).get(name)
            return output

        return {
            slot: {ref: find(ref) for ref in references}
            for slot, references in plan.spec.steps[task.step].inputs.items()
        }

    def passed_through(self, job: Job, task: Task) -> Outputs:
        """A skipped task hands on its first table and its first model unchanged."""
        given = [output for found in self._inputs(job, task).values() for output in found.values() if output]
        plan = self.jobs.plan(job)
        info = self.store.catalog.pinned(plan.packages).get(plan.spec.steps[task.step].uses)
        outputs: Outputs = {}
        for output in reversed(given):
            names = [MODEL_OUTPUT] if output["rows"] is None else info.outputs if info else ["data"]
            outputs.update(dict.fromkeys(names, output))
        return outputs


def _upstream(spec: JobSpec, step: str, seat: Seat) -> list[tuple[str, dict[str, Any]]]:
    """The component and parameters of each step that this one's inputs come through, the nearest first."""
    names = [step]
    for name in names:
        sources = {each.partition(".")[0] for wired in spec.steps[name].inputs.values() for each in wired}
        names += sorted(sources - {*names})
    return [(spec.steps[name].uses, spec.parameters(name, *seat)) for name in names[1:]]
