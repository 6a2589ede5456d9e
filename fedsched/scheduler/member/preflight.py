"""Checks this party's own part of a job."""

from collections.abc import Iterator
from dataclasses import dataclass

from fedsched.core.errors import Invalid, suggest
from fedsched.core.protocol.commands import Validate
from fedsched.core.protocol.encoding import Reply, done
from fedsched.core.protocol.reports import DIGEST_LENGTH, Findings
from fedsched.core.spec import packages, preflight
from fedsched.core.spec.catalog import Catalog
from fedsched.core.spec.faults import Fault
from fedsched.core.spec.plan import Plan
from fedsched.core.spec.quorum import check_quorum
from fedsched.core.tasks import Seat
from fedsched.db.models import Job
from fedsched.operation.access.agreements import Agreements, Basis
from fedsched.operation.access.footprints import Footprints
from fedsched.operation.access.grants import Grants
from fedsched.operation.access.peers import NO_WAY_REMEDY, Peers
from fedsched.operation.data.models import Models
from fedsched.operation.data.table_refs import TableRefs, job_named
from fedsched.operation.data.tables import Tables
from fedsched.operation.job_saver import JobSaver
from fedsched.operation.store import Store
from fedsched.scheduler.authority import plan_for
from fedsched.trust.policy import Agreement
from fedsched.worker.engine import Engine

FAULTS_MAX = 100


@dataclass(frozen=True)
class Preflight:
    """Finds what a job needs here and this party lacks."""

    store: Store
    jobs: JobSaver
    engine: Engine
    peers: Peers
    grants: Grants
    tables: Tables
    refs: TableRefs
    models: Models
    footprints: Footprints
    agreements: Agreements

    def refresh(self) -> Catalog:
        self.store.catalog = self.engine.catalog()
        return self.store.catalog

    def on_validate(self, sender: str, command: Validate) -> Reply:
        return done(self.examine(plan_for(self.store, self.jobs, sender, command), sender, Basis(sender)))

    def recheck(self, job: Job) -> list[Fault]:
        """Inside a transaction: what has gone since the job was accepted."""
        plan, me = self.jobs.plan(job), self.store.party_id
        if self.agreements.still_allowed(job):
            faults = list(self._missing(plan, job.initiator))
        else:
            message = f"Party {me} no longer has a grant that covers the job."
            faults = [Fault(message=message, hint="Ask it for one.")]
        if self.store.capacity.exceeded_by(plan.need[me]):
            faults.append(
                Fault(message=f"Party {me} no longer has the {plan.need[me]} cores that the job needs.")
            )
        return faults

    def examine(self, plan: Plan, initiator: str, basis: Basis, asked_here: bool = False) -> Findings:
        """Runs outside any transaction. Without a grant or an approval, it says nothing of what exists here.

        A run that a user `asked_here` for is never held: what its options do not allow is a fault.
        """
        catalog = self.refresh()
        if not asked_here and (offer := packages.awaited(plan, self.store.party_id, catalog)):
            return Findings(notes=[offer], needs_approval=True)
        with self.store.db.read():
            plan = plan.keeping(self.agreements.own_packages(plan, basis))
            components = catalog.pinned(plan.packages)
            if not asked_here and not isinstance(self.agreements.weigh(plan, basis), Agreement):
                faults = list(self._capacity(plan, initiator))
                return Findings(faults=self._mine(faults), needs_approval=not faults)
            faults = [*self._missing(plan, initiator), *self._capacity(plan, initiator)]
            faults += packages.mismatches(plan, self.store.party_id, catalog, self._trained_with(plan))
            faults += self.agreements.faults(plan, basis) if asked_here else []
            faults += check_quorum(plan, self.store.catalog.pinned(plan.packages))
            notes: list[Fault] = []
            work = self.footprints.installed_work(plan)
            for step in dict.fromkeys(step for step, _ in work):
                faults += preflight.check_step(plan, step, components)
                notes += preflight.bare_sums(plan, step, components[plan.spec.steps[step].uses])
            for step, seat in work:
                self._check_links(plan, step, seat, faults, notes)
                notes += self._raised_keys(plan, step, seat)
        uses = [
            (
                components[plan.spec.steps[step].uses].reference,
                seat.role,
                self.footprints.arguments(plan, step, seat)[0],
            )
            for step, seat in work
        ]
        for (step, seat), problems in zip(work, self.engine.check(uses), strict=True):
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
        used = (components[plan.spec.steps[step].uses] for step, _ in work)
        digests = {info.name: info.digest[:DIGEST_LENGTH] for info in used}
        return Findings(faults=self._mine(faults), notes=self._mine(notes), digests=digests)

    def _trained_with(self, plan: Plan) -> dict[str, str]:
        """The packages of the model that a prediction uses, as this party stored them."""
        model = plan.spec.model and self.models.get(plan.spec.model.version)
        return self.jobs.parse(model.spec).spec.packages if model else {}

    def _mine(self, faults: list[Fault]) -> list[Fault]:
        return [
            fault.model_copy(update={"party_id": self.store.party_id})
            for fault in list(dict.fromkeys(faults))[:FAULTS_MAX]
        ]

    def _missing(self, plan: Plan, initiator: str) -> Iterator[Fault]:
        """The components, tables and model that the job needs here, and this party does not have."""
        me, components = self.store.party_id, self.store.catalog.pinned(plan.packages)
        for step, seat in plan.work_at(me):
            if (uses := plan.spec.steps[step].uses) not in components:
                yield preflight.not_installed(step, uses, me, components if initiator == me else None)
                continue
            for parameter, table in self.footprints.arguments(plan, step, seat)[1].items():
                if self.refs.find(table, seat.role, initiator) is None:
                    yield Fault(
                        message=f"Party {me} has no table {table!r}, which step {step} reads.",
                        hint=self._table_hint(table, plan, initiator),
                        path=preflight.parameter_path(plan.spec, step, seat, (parameter,)),
                    )
        if (wanted := plan.spec.model) is not None:
            model = self.models.get(wanted.version)
            trained = model and self.jobs.parse(model.spec).spec
            if not trained or (trained.parties != plan.spec.parties and plan.members != [me]):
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
            elif model is not None:
                try:
                    self.models.check(model)
                except Invalid as error:
                    yield Fault(message=error.message, hint=error.hint)

    def _table_hint(self, table: str, plan: Plan, initiator: str) -> str:
        if (job_id := job_named(table)) is not None:
            return f"That step of job {job_id} must have made the table there, in the same role."
        me, names = self.store.party_id, self.tables.names()
        # A refusal goes to every member.
        for party in (party for party in plan.members if me not in (party, initiator)):
            grants = [grant for grant in self.grants.in_force([party]) if "catalog" in grant.show]
            names = [name for name in names if any(grant.has_table(name) for grant in grants)]
        upload = f"Party {me} can add it with `fedsched table upload`."
        return f"{suggest(table, names, 'tables there')} {upload}" if names else upload

    def _capacity(self, plan: Plan, initiator: str) -> Iterator[Fault]:
        me, settings = self.store.party_id, self.store.settings
        most, whose = self.store.capacity.exceeded_by(plan.need[me]), "in all"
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
        me, info = seat.party_id, self.store.catalog.pinned(plan.packages)[plan.spec.steps[step].uses]
        for party in preflight.partners(plan, step, seat, info):
            if party in plan.spec.without:
                continue
            certain = info.talks is not None
            exchanges = f"step {step} {'exchanges' if certain else 'may exchange'} messages"
            if (peer := self.peers.get(party)) is None:
                message = f"Party {me} has no entry for party {party}, with which {exchanges}."
                hint = f"Party {me} must add the card of party {party} with `fedsched peer add`."
            elif problem := self.peers.no_way_to(peer):
                message, hint = f"With party {party}, {exchanges}, but {problem}.", NO_WAY_REMEDY
            else:
                continue
            (faults if certain else notes).append(Fault(message=message, hint=hint, path=("steps", step)))

    def _raised_keys(self, plan: Plan, step: str, seat: Seat) -> Iterator[Fault]:
        given = plan.spec.parameters(step, *seat)
        for name, value in self.footprints.arguments(plan, step, seat)[0].items():
            if name in given and given[name] != value:
                yield Fault(
                    message=f"Party {seat.party_id} raises {name} of step {step} from {given[name]} to {value}, its minimum.",
                    path=preflight.parameter_path(plan.spec, step, seat, (name,)),
                )
