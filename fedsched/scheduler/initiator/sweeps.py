"""Starts and stops sweeps."""

import json
import secrets
from dataclasses import dataclass, replace
from typing import Annotated, Any

from pydantic import Field, JsonValue

from fedsched.core.errors import Invalid, suggest
from fedsched.core.jobfile.draft import Draft
from fedsched.core.names import job_id_for
from fedsched.core.spec import sweep as rules
from fedsched.core.spec.overrides import Override, read_overrides
from fedsched.core.spec.plan import Plan
from fedsched.core.spec.spec import SETTINGS_MAX, JobSpec
from fedsched.core.status import Reason, Status
from fedsched.core.terms import Options
from fedsched.db.models import Sweep
from fedsched.operation.access import audit, sweeps
from fedsched.operation.data import model_tags
from fedsched.operation.store import Store
from fedsched.operation.views.sweeps import Goal, SweepViews
from fedsched.scheduler.dispatch import Dispatcher
from fedsched.scheduler.initiator.drafts import Drafts, JobSource
from fedsched.scheduler.initiator.submission import Submission
from fedsched.scheduler.initiator.validation import Validation

VALUES_MAX = 1000  # Of all keys together.


class NewSweep(JobSource):
    """A job, the values to try in it, and how to tell the best. An assignment may be KEY=V1,V2."""

    grid: dict[str, Annotated[list[JsonValue], Field(min_length=1)]] = Field(
        default={}, description="The values to try, by KEY, STEP.KEY or STEP@PARTY.KEY."
    )
    best: str = Field(max_length=300, description="STEP.METRIC, as a comparison names it.")
    minimize: bool = False
    sample: int | None = Field(default=None, ge=1, description="Try only this many, drawn at random.")
    seed: int | None = Field(default=None, description="The same seed draws the same sample.")
    at_once: int = Field(default=4, ge=1, le=SETTINGS_MAX, description="The most jobs under way at a time.")
    tag: str | None = Field(default=None, description="Given to the best job's model at the end.")


@dataclass(frozen=True)
class Sweeps:
    """Commits all of a sweep's jobs at once. Partners hear of the first now, and of each other in its turn."""

    store: Store
    dispatcher: Dispatcher
    drafts: Drafts
    validation: Validation
    submission: Submission
    views: SweepViews

    def start(self, wanted: NewSweep, options: Options, user: str) -> tuple[str, list[str]]:
        """Returns the sweep's id and the notes. A fault that this party finds in any setting creates nothing."""
        store = self.store
        draft, values = self._settings(wanted, options)
        spec = self.validation.check_here(draft)[0].spec
        self._check_goal(wanted, spec)
        job_ids = [job_id_for(store.party_id, store.new_id()) for _ in values]
        if wanted.experiment is None and spec.experiment == "default":
            spec = spec.model_copy(update={"experiment": f"{spec.name[:190]}-{job_ids[0][:6]}"})
        first, own = self.validation.check_here(replace(draft, spec=rules.first_spec(spec, values, job_ids)))
        plans = {job_ids[0]: first}
        for job_id, later in rules.later_specs(first.spec):
            plans[job_id] = self.validation.check_here(replace(draft, spec=later))[0]
        goal = Goal(
            metric=wanted.best,
            **wanted.model_dump(include={"minimize", "at_once", "tag"}),
            values=dict(zip(job_ids, values, strict=True)),
            shared=_shared(plans),
        )
        with self.dispatcher.write():
            for job_id, plan in plans.items():
                self.submission.begin(draft, plan, user, job_id)
            if not Sweep.update(goal=goal.model_dump()).where(Sweep.id == job_ids[0]).execute():
                raise Invalid("This party's grants changed while the sweep was checked.", "Start it again.")
            audit.record(store, "sweep.start", job_ids[0], jobs=job_ids, metric=goal.metric, tag=goal.tag)
        return job_ids[0], self.submission.hear(job_ids[0], draft, own)

    def _settings(self, wanted: NewSweep, options: Options) -> tuple[Draft, list[dict[str, Any]]]:
        """The job with each key's first value, and the settings to try."""
        list(read_overrides(wanted.grid, wanted.assignments))  # Refuses what is no assignment at all.
        lists = [[Override(key, value, is_raw=False) for value in own] for key, own in wanted.grid.items()]
        lists += map(rules.read_values, wanted.assignments)
        given = {own[0].key: own for own in lists}
        if len(given) < len(lists):
            raise Invalid("A key is given twice.", "Give all of its values at once: KEY=V1,V2.")
        if not (varying := {key: own for key, own in given.items() if len(own) > 1}):
            raise Invalid("The sweep has nothing to vary.", "Give a key several values: KEY=V1,V2.")
        if sum(map(len, lists)) > VALUES_MAX:
            raise Invalid(f"A sweep takes at most {VALUES_MAX:,} values.", "Give fewer.")
        firsts = [own[0] for own in lists]
        changes = {
            "params": wanted.params | {each.key: each.given for each in firsts if not each.is_raw},
            "assignments": [f"{each.key}={each.given}" for each in firsts if each.is_raw],
        }
        draft = self.drafts.draft(wanted.model_copy(update=changes), options)
        if draft.faults:
            self.validation.check_here(draft)
        # Text is read against the job as it is written: `penalty=none,0.1` must not make 0.1 a text.
        written = self.drafts.draft(wanted.model_copy(update=_params_only(changes, draft.spec)), options).spec
        axes = {key: [rules.typed(written, each) for each in own] for key, own in varying.items()}
        seed = secrets.randbits(64) if wanted.seed is None else wanted.seed
        return draft, rules.choose(axes, wanted.sample, seed)

    def _check_goal(self, wanted: NewSweep, spec: JobSpec) -> None:
        step, _, metric = wanted.best.partition(".")
        if not metric or step not in spec.steps:
            raise Invalid(
                f"{json.dumps(wanted.best)} is not STEP.METRIC for a step of the job.",
                suggest(step, spec.steps, "steps"),
            )
        with self.store.db.read():
            if wanted.tag is not None and model_tags.get(wanted.tag) is None:
                model_tags.check_name(self.store, wanted.tag)

    def stop(self, reference: str, user: str) -> tuple[str, list[str]]:
        """At any member. Ends the live jobs, and takes this party's consent to the others back."""
        me = self.store.party_id
        with self.dispatcher.write():
            sweep = self.views.find(reference)
            if (status := self.views.view(sweep).status).ended:
                return sweep.id, [f"Sweep {sweep.id} had already ended as {status}, so nothing was changed."]
            sweep.stopped = f"The sweep was stopped by {user} at party {me}."
            sweep.save()
            audit.record(self.store, "sweep.stop", sweep.id)
            for job in self.views.jobs_of(sweep):
                if job.ended_ms is None:
                    self.dispatcher.end(job, Status.CANCELED, Reason(text=sweep.stopped, party_id=me))
            sweeps.announce_end(self.store, self.views.jobs, sweep)
        return sweep.id, []


def _params_only(changes: dict[str, Any], spec: JobSpec) -> dict[str, Any]:
    """The changes, less the text that sets steps' parameters."""
    kept = [each for each in changes["assignments"] if each.partition("=")[0] in spec.params]
    return changes | {"assignments": kept}


def _shared(plans: dict[str, Plan]) -> dict[str, list[str]]:
    return {
        job_id: rules.shared_steps(plan, plans[plan.spec.reuse])
        for job_id, plan in plans.items()
        if plan.spec.reuse in plans
    }
