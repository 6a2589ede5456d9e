"""This party's check of its own part of a job."""

from collections.abc import Iterator
from typing import Any

from pydantic import ValidationError

from fedsched.core.errors import Forbidden, Invalid, suggest
from fedsched.core.protocol.commands import SpecCommand
from fedsched.core.protocol.encoding import first_problem
from fedsched.core.protocol.reports import DIGEST_LENGTH, Findings
from fedsched.core.spec import preflight
from fedsched.core.spec.catalog import Catalog
from fedsched.core.spec.faults import Fault
from fedsched.core.spec.graph import check_graph
from fedsched.core.spec.plan import Plan
from fedsched.core.tasks import Seat
from fedsched.operation.access.grants import Grants
from fedsched.operation.access.peers import NO_WAY_REMEDY, Peers
from fedsched.operation.data.models import Models
from fedsched.operation.data.table_refs import TableRefs, job_named
from fedsched.operation.data.tables import Tables
from fedsched.operation.job_saver import JobSaver
from fedsched.operation.store import Store
from fedsched.trust.policy import Footprint, covers
from fedsched.worker.engine import Engine

FAULTS_MAX = 100


class Examiner:
    def __init__(
        self,
        store: Store,
        jobs: JobSaver,
        engine: Engine,
        peers: Peers,
        grants: Grants,
        tables: Tables,
        sources: TableRefs,
        models: Models,
    ) -> None:
        self._store = store
        self._jobs = jobs
        self._engine = engine
        self._peers = peers
        self._grants = grants
        self._tables = tables
        self._sources = sources
        self._models = models
        # As of the last `refresh`. Code inside a transaction reads this, since refreshing may fork.
        self.catalog = Catalog()

    def refresh(self) -> Catalog:
        self.catalog = self._engine.catalog()
        return self.catalog

    def read_spec(self, sender: str, command: SpecCommand) -> Plan:
        """Nothing else may look at a spec that a partner sent until this has passed it."""
        try:
            # A large spec stays out of the cache, which refused ones could otherwise fill with gigabytes.
            plan = (self._jobs.parse if len(command.spec) < 2**16 else Plan)(command.spec)
        except ValidationError as error:
            raise Invalid(f"The job's spec is malformed: {first_problem(error)}.") from None
        if plan.digest != command.digest:
            raise Invalid("The job's spec does not have the digest that was given for it.")
        if faults := check_graph(plan.spec):
            raise Invalid(f"The job's spec is faulty: {faults[0]}")
        if not all(step.roles for step in plan.spec.steps.values()):
            raise Invalid("The job's spec has a step without roles.")
        if sender not in plan.members or self._store.party_id not in plan.spec.parties.get(command.role, ()):
            raise Forbidden("Both the sender and the receiver must take part in the job.")
        return plan

    def arguments(self, plan: Plan, step: str, seat: Seat) -> tuple[dict[str, Any], dict[str, str]]:
        """A task's parameters, and by parameter the tables that they name. Its component must be installed."""
        info = self.catalog.components[plan.spec.steps[step].uses]
        values = preflight.arguments(plan, step, seat, info, self._store.settings.min_key_length)
        return values, preflight.tables_named(values, info)

    def _installed_work(self, plan: Plan) -> list[tuple[str, Seat]]:
        work = plan.work_at(self._store.party_id)
        return [(step, seat) for step, seat in work if plan.spec.steps[step].uses in self.catalog.components]

    def tables_named(self, plan: Plan) -> list[str]:
        return sorted(
            {
                t
                for step, seat in self._installed_work(plan)
                for t in self.arguments(plan, step, seat)[1].values()
            }
        )

    def footprint(self, plan: Plan) -> Footprint:
        """A model or an earlier output carries what it was made from, so using it touches those tables too."""
        me = self._store.party_id
        tables = {origin for table in self.tables_named(plan) for origin in self._sources.origins(table)}
        if plan.spec.model is not None and (model := self._models.get(plan.spec.model.version)) is not None:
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
        footprint = self.footprint(plan)
        grants = self._grants.in_force(footprint.parties)
        return all(covers(grants, footprint, party) for party in footprint.parties)

    def examine(self, plan: Plan, initiator: str, approved: bool) -> Findings:
        """Runs outside any transaction. Without a grant or an approval, it says nothing of what exists here."""
        self.refresh()
        with self._store.db.read():
            if not approved and not self.granted(plan):
                faults = list(self._capacity(plan, initiator))
                return Findings(faults=self._mine(faults), needs_approval=not faults)
            faults = [*self.missing(plan, initiator), *self._capacity(plan, initiator)]
            notes: list[Fault] = []
            work = self._installed_work(plan)
            for step in dict.fromkeys(step for step, _ in work):
                faults += preflight.check_step(plan, step, self.catalog.components)
                notes += preflight.bare_sums(plan, step, self.catalog.components[plan.spec.steps[step].uses])
            for step, seat in work:
                self._check_links(plan, step, seat, faults, notes)
                notes += self._raised_keys(plan, step, seat)
        uses = [
            (plan.spec.steps[step].uses, seat.role, self.arguments(plan, step, seat)[0])
            for step, seat in work
        ]
        for (step, seat), problems in zip(work, self._engine.check(uses), strict=True):
            faults += [
                Fault(
                    code="parameter",
                    message=f"Step {step} at party {seat.party_id}: {problem.message}",
                    hint=problem.hint,
                    detail=problem.message,
                    path=preflight.parameter_path(plan.spec, step, seat, problem.path),
                )
                for problem in problems
            ]
        digests = {name: self.catalog.components[name].digest[:DIGEST_LENGTH] for name, _, _ in uses}
        return Findings(faults=self._mine(faults), notes=self._mine(notes), digests=digests)

    def _mine(self, faults: list[Fault]) -> list[Fault]:
        return [
            fault.model_copy(update={"party_id": self._store.party_id})
            for fault in list(dict.fromkeys(faults))[:FAULTS_MAX]
        ]

    def missing(self, plan: Plan, initiator: str) -> Iterator[Fault]:
        """The components, tables and model that the job needs here, and this party does not have."""
        me, components = self._store.party_id, self.catalog.components
        for step, seat in plan.work_at(me):
            if (uses := plan.spec.steps[step].uses) not in components:
                yield preflight.not_installed(step, uses, me, components if initiator == me else None)
                continue
            for parameter, table in self.arguments(plan, step, seat)[1].items():
                if self._sources.find(table, seat.role, initiator) is None:
                    yield Fault(
                        message=f"Party {me} has no table {table!r}, which step {step} reads.",
                        hint=self._table_hint(table, plan, initiator),
                        path=preflight.parameter_path(plan.spec, step, seat, (parameter,)),
                    )
        if (wanted := plan.spec.model) is not None:
            model = self._models.get(wanted.version)
            trained = model and self._jobs.parse(model.spec).spec
            if not trained or trained.parties != plan.spec.parties:
                hint = f"Party {me} can bring its share back with `fedsched model import`."
                yield Fault(message=f"Party {me} has no model {wanted.version} for these parties.", hint=hint)
            elif any(
                # A share goes to the step of its name. A step that the prediction adds gets none.
                name in trained.steps and trained.steps[name].uses != s.uses
                for name, s in plan.spec.steps.items()
            ):
                yield Fault(
                    message=f"The job's steps are not those of model {wanted.version}.",
                    hint="Give an added step a name that the training did not use.",
                )

    def _table_hint(self, table: str, plan: Plan, initiator: str) -> str:
        if (job_id := job_named(table)) is not None:
            return f"That step of job {job_id} must have made the table there, in the same role."
        me, names = self._store.party_id, self._tables.names()
        # A refusal goes to every member.
        for party in (party for party in plan.members if me not in (party, initiator)):
            grants = [grant for grant in self._grants.in_force([party]) if "catalog" in grant.show]
            names = [name for name in names if any(grant.has_table(name) for grant in grants)]
        upload = f"Party {me} can add it with `fedsched table upload`."
        return f"{suggest(table, names, 'tables there')} {upload}" if names else upload

    def _capacity(self, plan: Plan, initiator: str) -> Iterator[Fault]:
        me, settings = self._store.party_id, self._store.settings
        most, whose = self._store.capacity.exceeded_by(plan.need[me]), "in all"
        if initiator != me and 0 < settings.peer_cores < (most or plan.need[me]):
            most, whose = settings.peer_cores, f"to the jobs of party {initiator}"
        if most:
            largest = max(plan.order, key=lambda step: plan.step_cores[step].get(me, 0))
            yield Fault(
                code="capacity",
                message=f"The job asks for {plan.need[me]} cores at party {me}, which has {most} available {whose}.",
                hint="Lower the steps' `cores` or the job's `parallelism`.",
                path=("steps", largest, "cores"),
            )

    def _check_links(
        self, plan: Plan, step: str, seat: Seat, faults: list[Fault], notes: list[Fault]
    ) -> None:
        me, info = seat.party_id, self.catalog.components[plan.spec.steps[step].uses]
        for party in preflight.partners(plan, step, seat, info):
            certain = info.talks is not None
            exchanges = f"step {step} {'exchanges' if certain else 'may exchange'} messages"
            if (peer := self._peers.get(party)) is None:
                message = f"Party {me} has no entry for party {party}, with which {exchanges}."
                hint = f"Party {me} must add the card of party {party} with `fedsched peer add`."
            elif problem := self._peers.no_way_to(peer):
                message, hint = f"With party {party}, {exchanges}, but {problem}.", NO_WAY_REMEDY
            else:
                continue
            (faults if certain else notes).append(Fault(message=message, hint=hint, path=("steps", step)))

    def _raised_keys(self, plan: Plan, step: str, seat: Seat) -> Iterator[Fault]:
        given = plan.spec.parameters(step, *seat)
        for name, value in self.arguments(plan, step, seat)[0].items():
            if name in given and given[name] != value:
                yield Fault(
                    message=f"Party {seat.party_id} raises {name} of step {step} from {given[name]} to {value}, its minimum.",
                    path=preflight.parameter_path(plan.spec, step, seat, (name,)),
                )
