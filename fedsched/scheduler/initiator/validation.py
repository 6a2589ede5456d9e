"""Checks a new job at every party, and gathers their findings for its author."""

from collections.abc import Iterator
from dataclasses import dataclass

from fedsched.core.errors import suggest
from fedsched.core.jobfile.draft import Draft, located
from fedsched.core.protocol import commands
from fedsched.core.protocol.reports import Findings
from fedsched.core.spec.faults import Fault, refusal
from fedsched.core.spec.graph import check_graph
from fedsched.core.spec.packages import pin
from fedsched.core.spec.plan import Plan
from fedsched.core.spec.preflight import differing_sources, fill_roles, sound_part
from fedsched.core.spec.spec import JobSpec
from fedsched.operation.access.agreements import Basis
from fedsched.operation.access.peers import Peers
from fedsched.operation.job_saver import JobSaver
from fedsched.operation.store import Store
from fedsched.scheduler.federated import FederatedScheduler
from fedsched.scheduler.member.preflight import Preflight

# How long a submit waits for a party that neither answers nor refuses the connection.
ANSWER_WAIT_S = 3.0


@dataclass(frozen=True)
class Validation:
    """Validates drafts. It creates nothing, and raises with every fault at once."""

    store: Store
    jobs: JobSaver
    peers: Peers
    preflight: Preflight
    federated: FederatedScheduler

    def validate(self, draft: Draft) -> list[str]:
        """Asks every party. Returns the notes."""
        plan, own = self._examine_here(draft)
        return self.conclude(draft, own, self._examine_elsewhere(plan))

    def check_here(self, draft: Draft) -> tuple[Plan, Findings]:
        """Asks the others only if this party finds a fault, so that the refusal has theirs too."""
        plan, own = self._examine_here(draft)
        if own.faults:
            self.conclude(draft, own, self._examine_elsewhere(plan, reachable_only=True))
        return plan, own

    def _examine_here(self, draft: Draft) -> tuple[Plan, Findings]:
        me = self.store.party_id
        catalog = self.preflight.refresh()
        spec = pin(draft.spec, catalog)
        spec, faults = fill_roles(spec, me, catalog.pinned(spec.packages), draft.component_name)
        if catalog.broken and any(fault.code == "component" for fault in faults):
            faults += [
                Fault(message=f"Party {me} could not load {file}: {why}")
                for file, why in catalog.broken.items()
            ]
        faults = [*draft.faults, *faults]
        blocking = check_graph(spec)
        if me not in spec.members():
            hint = f"Add it to the job, or submit at one of: {', '.join(spec.members())}."
            blocking.append(
                Fault(
                    message=f"This is party {me}, which takes no part in the job.",
                    hint=hint,
                    path=("parties",),
                )
            )
        elif draft.initiator not in (None, me):
            message = f"The job's initiator is party {draft.initiator}, and this is party {me}."
            faults.append(
                Fault(message=message, hint=f"Submit it at party {draft.initiator}.", path=("initiator",))
            )
        if blocking:
            raise refusal(located(draft, [*faults, *blocking, *self._other_faults(draft, spec, blocking)]))
        plan = self.jobs.parse(spec.text())
        findings = self.preflight.examine(plan, me, Basis(me, draft.options), asked_here=True)
        return plan, findings.model_copy(
            update={"faults": [*faults, *self._unpaired(spec), *findings.faults]}
        )

    def _other_faults(self, draft: Draft, spec: JobSpec, blocking: list[Fault]) -> list[Fault]:
        """A broken link between steps must not hide what else is wrong, here or at other parties."""
        if (rest := sound_part(spec, blocking)) is None:
            return []
        plan = self.jobs.parse(rest.text())
        me = self.store.party_id
        own = self.preflight.examine(plan, me, Basis(me, draft.options), asked_here=True)
        found = [
            f
            for each in (own, *self._examine_elsewhere(plan, reachable_only=True).values())
            for f in each.faults
        ]
        cut = {
            ("steps", name, "inputs") for name, s in rest.steps.items() if s.inputs != spec.steps[name].inputs
        }
        return [*self._unpaired(spec), *(fault for fault in found if fault.path not in cut)]

    def _unpaired(self, spec: JobSpec) -> Iterator[Fault]:
        me = self.store.party_id
        for role, parties in spec.parties.items():
            for party in parties:
                if party not in (me, *spec.without) and self.peers.get(party) is None:
                    known = suggest(party, [peer.party_id for peer in self.peers.all()], "paired parties")
                    yield Fault(
                        message=f"Party {me} has no entry for party {party}.",
                        hint=f"{known} Party {me} can add its card with `fedsched peer add`.",
                        party_id=me,
                        path=("parties", role),
                    )

    def _examine_elsewhere(self, plan: Plan, reachable_only: bool = False) -> dict[str, Findings]:
        others = [party for party in plan.members if party != self.store.party_id and self.peers.get(party)]
        timeout_s = ANSWER_WAIT_S if reachable_only else None
        answers = self.federated.ask_members("validate", 0, plan, commands.Validate, others, timeout_s)
        return (answers.reachable() if reachable_only else answers).findings()

    def conclude(self, draft: Draft, own: Findings, others: dict[str, Findings]) -> list[str]:
        """Returns the notes: this party's first, and last what only all findings together show."""
        me = self.store.party_id
        found = {me: own, **{party: findings for party, findings in others.items() if party != me}}
        faulty = {party: each.faults for party, each in found.items() if each.faults}
        if me in faulty or draft.spec.short_roles(faulty):
            raise refusal(located(draft, [fault for faults in faulty.values() for fault in faults]))
        notes = [*draft.notes, *(note for each in found.values() for note in each.notes)]
        notes += [
            fault.model_copy(update={"message": f"The job goes on without party {party}. {fault.message}"})
            for party, faults in faulty.items()
            for fault in faults
        ]
        notes += differing_sources({party: each.digests for party, each in found.items()})
        return [str(note) for note in located(draft, notes)]
