"""Turns what a user submits into the draft of a job."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from pydantic import Field, JsonValue

from fedsched import fate
from fedsched.core.errors import Invalid, NotFound, suggest
from fedsched.core.jobfile.draft import Draft, located
from fedsched.core.jobfile.load import load_job
from fedsched.core.spec import prediction
from fedsched.core.spec.faults import Fault, refusal
from fedsched.core.spec.graph import check_graph
from fedsched.core.spec.overrides import apply_overrides, change_submitted, move_timeouts
from fedsched.core.spec.spec import JobSpec, ModelRef
from fedsched.core.tasks import Seat
from fedsched.core.terms import Options
from fedsched.db.models import SavedModel
from fedsched.operation.access.memberships import members_by_group
from fedsched.operation.attendance import absent_from
from fedsched.operation.data.models import Models
from fedsched.operation.data.pipelines import Pipelines
from fedsched.operation.job_saver import JobSaver
from fedsched.operation.store import Store
from fedsched.scheduler.member.preflight import Preflight

Document = str | dict[str, Any]


class JobSource(Options):
    """Either `job`, or FATE's `dsl` and `conf`. Each is a file's text, or the same as an object."""

    job: Document | None = None
    job_file: str = Field(default="job", max_length=500, description="The file's name, for messages.")
    dsl: Document | None = None
    dsl_file: str = Field(default="dsl", max_length=500)
    conf: Document | None = Field(default=None, description="A predict conf needs no DSL.")
    conf_file: str = Field(default="conf", max_length=500)
    pipeline: str | None = Field(default=None, description="NAME or NAME@VERSION, in place of a file.")
    name: str | None = Field(default=None, min_length=1, max_length=200)
    experiment: str | None = Field(default=None, min_length=1, max_length=200)
    priority: int | None = Field(default=None, ge=-1_000_000, le=1_000_000)
    reuse: str | None = Field(
        default=None, description="An earlier job, whose unchanged steps are passed over."
    )
    params: dict[str, JsonValue] = Field(default={}, description="By KEY, STEP.KEY or STEP@PARTY.KEY.")
    assignments: list[str] = Field(default=[], description="The same as KEY=VALUE text.")


class Prediction(Options):
    """The tables to score, and with what."""

    tables: list[str] = Field(
        default=[], description="[PARTY=]NAMESPACE/NAME. A party left out uses its training table."
    )
    step: str | None = Field(default=None, description="The fitted step that predicts; by default the last.")
    params: dict[str, JsonValue] = Field(default={}, description="By KEY, STEP.KEY or STEP@PARTY.KEY.")
    assignments: list[str] = Field(default=[], description="The same as KEY=VALUE text.")


@dataclass(frozen=True)
class Drafts:
    """Makes drafts from job files, FATE's files, pipelines and models."""

    store: Store
    jobs: JobSaver
    preflight: Preflight
    models: Models
    pipelines: Pipelines

    def draft(self, source: JobSource, options: Options | None = None) -> Draft:
        given = {key for key in ("job", "dsl", "conf", "pipeline") if getattr(source, key) is not None}
        if source.pipeline is not None and len(given) == 1:
            draft = self.pipelines.draft(source.pipeline, source.params, source.assignments)
        elif source.job is not None and len(given) == 1:
            with self.store.db.read():
                groups = members_by_group()
            draft = load_job(source.job, source.job_file, source.params, source.assignments, groups)
        elif source.conf is not None and given <= {"dsl", "conf"}:
            draft = self._fate_job(source, source.conf)
            draft.spec = apply_overrides(draft.spec, source.params, source.assignments)
        else:
            raise Invalid("A job needs one source.", "Give a job file, a pipeline, or FATE's DSL and conf.")
        changes = source.model_dump(include={"name", "experiment", "priority"}, exclude_none=True)
        if reuse := source.reuse or draft.spec.reuse:
            with self.store.db.read():
                changes["reuse"] = self.jobs.find(reuse).job_id
        spec = self._with_timeouts(draft.spec, source).model_copy(update=changes)
        return replace(draft, spec=spec, options=options or Options())

    def prediction(self, reference: str, wanted: Prediction, options: Options) -> Draft:
        draft = self._replay(self.models.find(reference), wanted.step)
        spec = self._with_timeouts(change_submitted(draft.spec, wanted.params, wanted.assignments), wanted)
        if faults := check_graph(spec):
            raise refusal(located(Draft(spec), faults))
        choosing = self.store.catalog.pinned(spec.packages), self.store.party_id, wanted.tables
        spec = prediction.alone(prediction.with_tables(spec, *choosing), draft.spec, *choosing)
        return replace(draft, spec=spec, options=options)

    def _with_timeouts(self, spec: JobSpec, given: JobSource | Prediction) -> JobSpec:
        return move_timeouts(
            spec, given.params, given.assignments, lambda: self.preflight.refresh().components
        )

    def _replay(self, model: SavedModel, step: str | None = None) -> Draft:
        trained = self.jobs.parse(model.spec)
        components = self.preflight.refresh().pinned(trained.spec.packages)
        if step is not None and step not in model.fitted:
            raise Invalid(
                f"Model {model.version} holds nothing from a step {step!r}.",
                suggest(step, model.fitted, "fitted steps"),
            )
        *others, last = [step] if step else prediction.final_steps(trained, model.fitted, components)
        notes = (
            [Fault(message=f"Step {last} predicts. For {' or '.join(others)}, give --step.")]
            if others
            else []
        )
        reference = ModelRef(id=model.model_id, version=model.version)
        spec = prediction.replay(trained, last, components, reference)
        return Draft(prediction.without_absent(spec, absent_from(model)), notes=notes)

    def _fate_job(self, source: JobSource, conf: str | Mapping[str, Any]) -> Draft:
        try:
            if (wanted := fate.read_prediction(conf, source.conf_file)) is not None:
                return self._fate_prediction(wanted)
        except (Invalid, NotFound):
            if source.dsl is not None:
                fate.refuse_unsupported(source.dsl, source.dsl_file)
            raise
        return fate.translate(source.dsl, conf, source.dsl_file, source.conf_file)

    def _fate_prediction(self, wanted: fate.Prediction) -> Draft:
        model, deployment = self.models.find_deployed(wanted.model_version, wanted.model_id)
        spec = self._replay(model).spec
        if any(set(parties) != set(spec.parties.get(role, ())) for role, parties in wanted.parties.items()):
            raise Invalid(
                f"Model {model.version} was trained by other parties.",
                f"A prediction needs the same: {model.model_id}.",
            )
        draft = Draft(spec, notes=wanted.notes_but_for(()), initiator=wanted.initiator)
        if deployment is not None:
            trained = self.jobs.parse(model.spec).spec
            draft = fate.deployed_job(deployment.dsl, wanted, trained, model.fitted)
            spec = spec.model_copy(update={"steps": draft.spec.steps})
        for step, tables in wanted.tables.items():
            if step not in spec.steps:
                raise Invalid(
                    f"A prediction with model {wanted.model_version} has no step {step}.",
                    suggest(step, spec.steps, "steps"),
                )
            for scope, table in tables.items():
                spec = prediction.with_table(spec, step, Seat(*scope.split(":")), "table", table)
        return replace(draft, spec=spec.model_copy(update={"users": wanted.users}))
