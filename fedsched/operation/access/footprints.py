"""Works out what a job reads and runs at this party, and whether that is allowed."""

from dataclasses import dataclass
from typing import Any

from fedsched.core.spec import preflight
from fedsched.core.spec.plan import Plan
from fedsched.core.tasks import Seat
from fedsched.db.models import Job
from fedsched.operation.access.grants import Grants
from fedsched.operation.data.models import Models
from fedsched.operation.data.table_refs import TableRefs
from fedsched.operation.job_saver import JobSaver
from fedsched.operation.store import Store
from fedsched.trust.policy import Footprint, covers


@dataclass(frozen=True)
class Footprints:
    """Computes a job's footprint and compares it with the grants, inside the caller's transaction."""

    store: Store
    jobs: JobSaver
    grants: Grants
    refs: TableRefs
    models: Models

    def arguments(self, plan: Plan, step: str, seat: Seat) -> tuple[dict[str, Any], dict[str, str]]:
        """A task's parameters, and by parameter the tables that they name. Its component must be installed."""
        info = self.store.catalog.components[plan.spec.steps[step].uses]
        values = preflight.arguments(plan, step, seat, info, self.store.settings.min_key_length)
        return values, preflight.tables_named(values, info)

    def installed_work(self, plan: Plan) -> list[tuple[str, Seat]]:
        work = plan.work_at(self.store.party_id)
        return [
            (step, seat) for step, seat in work if plan.spec.steps[step].uses in self.store.catalog.components
        ]

    def tables_named(self, plan: Plan) -> list[str]:
        return sorted(
            {
                t
                for step, seat in self.installed_work(plan)
                for t in self.arguments(plan, step, seat)[1].values()
            }
        )

    def of(self, plan: Plan) -> Footprint:
        """A model or an earlier output carries what it was made from, so using it touches those tables too."""
        me = self.store.party_id
        tables = {origin for table in self.tables_named(plan) for origin in self.refs.origins(table)}
        if plan.spec.model is not None and (model := self.models.get(plan.spec.model.version)) is not None:
            tables.update(model.origins)
        steps = list(dict.fromkeys(step for step, _ in plan.work_at(me)))
        return Footprint(
            tables=sorted(tables),
            components=sorted({plan.spec.steps[step].uses for step in steps}),
            parties=[party for party in plan.members if party != me],
            steps=steps,
        )

    def granted(self, plan: Plan) -> bool:
        """Every other party that takes part needs a grant, since any of them may receive messages."""
        footprint = self.of(plan)
        grants = self.grants.in_force(footprint.parties)
        return all(covers(grants, footprint, party) for party in footprint.parties)

    def allowed(self, job: Job) -> bool:
        plan = self.jobs.plan(job)
        # An earlier job that it reads from may have been run again, on other tables.
        approved = job.approved == job.digest and set(self.of(plan).tables) <= set(job.origins or ())
        return approved or self.granted(plan)
