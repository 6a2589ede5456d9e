"""Works out what a job reads, runs and reveals at this party."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from fedsched.core.errors import FedschedError
from fedsched.core.spec import preflight
from fedsched.core.spec.disclosures import disclosures
from fedsched.core.spec.plan import Plan
from fedsched.core.spec.spec import JobSpec
from fedsched.core.tasks import Seat
from fedsched.operation.data.models import Models
from fedsched.operation.data.pipelines import Pipelines
from fedsched.operation.data.table_refs import TableRefs
from fedsched.operation.job_saver import JobSaver
from fedsched.operation.store import Store
from fedsched.trust.policy import Footprint, Grant


@dataclass(frozen=True)
class Footprints:
    """Computes a job's footprint, inside the caller's transaction."""

    store: Store
    jobs: JobSaver
    pipelines: Pipelines
    refs: TableRefs
    models: Models

    def arguments(self, plan: Plan, step: str, seat: Seat) -> tuple[dict[str, Any], dict[str, str]]:
        """A task's parameters, and by parameter the tables that they name. Its component must be installed."""
        info = self.store.catalog.pinned(plan.packages)[plan.spec.steps[step].uses]
        values = preflight.arguments(plan, step, seat, info, self.store.settings.min_key_length)
        return values, preflight.tables_named(values, info)

    def installed_work(self, plan: Plan) -> list[tuple[str, Seat]]:
        work = plan.work_at(self.store.party_id)
        return [
            (step, seat)
            for step, seat in work
            if plan.spec.steps[step].uses in self.store.catalog.pinned(plan.packages)
        ]

    def tables_named(self, plan: Plan) -> list[str]:
        return sorted(
            {
                t
                for step, seat in self.installed_work(plan)
                for t in self.arguments(plan, step, seat)[1].values()
            }
        )

    def tables(self, plan: Plan) -> list[str]:
        """A model or an earlier output carries what it was made from, so using it touches those tables too."""
        tables = {origin for table in self.tables_named(plan) for origin in self.refs.origins(table)}
        if plan.spec.model is not None and (model := self.models.get(plan.spec.model.version)) is not None:
            tables.update(model.origins)
        return sorted(tables)

    def of(self, plan: Plan, author: str, grants: Collection[Grant] = ()) -> Footprint:
        """`author` is the party that wrote the spec. The job is compared with the pipelines that `grants` name."""
        me = self.store.party_id
        steps = list(dict.fromkeys(step for step, _ in plan.work_at(me)))
        named = sorted({grant.pipeline for grant in grants if grant.pipeline})
        pipelines = {label: spec for label in named if (spec := self._pipeline_behind(plan, label))}
        return Footprint(
            tables=self.tables(plan),
            components=sorted({plan.spec.steps[step].uses for step in steps}),
            parties=[party for party in plan.members if party != me],
            steps=steps,
            disclosures=list(
                disclosures(plan, me, author, self.store.catalog.pinned(plan.packages), pipelines)
            ),
            pipelines=list(pipelines),
            predicting=plan.spec.model is not None,
            own=author == me,
        )

    def _pipeline_behind(self, plan: Plan, label: str) -> JobSpec | None:
        """The pipeline with its default params, if the job is that pipeline but for its params."""
        with suppress(FedschedError):
            draft = self.pipelines.draft(label, plan.spec.params, [])
            spec, _ = preflight.fill_roles(
                draft.spec, self.store.party_id, self.store.catalog.pinned(plan.packages), str
            )
            same = (spec.parties, spec.steps) == (plan.spec.parties, plan.spec.steps)
            if same and not draft.faults and plan.spec.model is None:
                defaults = {each.name: each.default for each in self.pipelines.show(label).params}
                return spec.model_copy(update={"params": defaults})
        return None
