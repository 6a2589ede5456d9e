"""Drops the members that a job can do without, and goes on with the rest."""

from fedsched.core.coordination import patience, reasons
from fedsched.core.coordination.decision import Decision
from fedsched.core.coordination.stepping import go_on_without
from fedsched.core.protocol import commands
from fedsched.core.protocol.reports import Consent
from fedsched.core.spec.quorum import Absence


def drop_missing(decision: Decision) -> None:
    state = decision.state
    if not decision.plan.spec.quorum:
        return
    _drop_all(decision, [p for p, member in state.members.items() if member.consent is Consent.STOPPED])
    # Refusals are judged together, so that a job which too many refuse fails with all of their faults.
    if not any(m.consent is Consent.UNKNOWN and m.down_since_ms is None for m in state.members.values()):
        _drop_all(decision, [p for p, member in state.members.items() if member.consent is Consent.REFUSED])
    # Nobody is dropped while the job must wait anyway, since any of those missing may be the one to return.
    enough = decision.can_spare(missing := patience.missing(decision))
    if enough and state.below_quorum:
        state.regained_ms = decision.now_ms
    overdue = [party for party in missing if decision.due(patience.overdue_ms(decision, party))]
    state.below_quorum = bool(overdue) and not enough
    if enough:
        _drop_all(decision, overdue)
    if decision.can_spare(down := patience.unreachable(decision)):
        _drop_all(decision, [party for party in down if decision.due(patience.give_up_ms(decision, party))])


def _drop_all(decision: Decision, parties: list[str]) -> None:
    if decision.can_spare(parties):
        for party in parties:
            drop(decision, party, reasons.absent(decision, party))


def drop(decision: Decision, party: str, reason: str) -> None:
    state, plan = decision.state, decision.plan
    del state.members[party]
    # A step under way counts if the party has done its part. It is taken off again if the step is repeated.
    under_way = {
        step
        for step, attempt in state.active.items()
        if attempt.failure is None and all(seat.party_id != party for seat in attempt.unfinished)
    }
    undone = plan.with_downstream([*state.active, *(attempt.step for attempt in state.ready)]) - under_way
    steps = list(dict.fromkeys(step for step, _ in plan.work_at(party) if step not in undone))
    state.absent.append(Absence(party_id=party, reason=reason, steps=steps))
    go_on_without(decision, party, reason)
    decision.commands = [each for each in decision.commands if each.party_id != party or each.lasting]
    dismiss(decision, party)


def dismiss(decision: Decision, party: str) -> None:
    """Tells an absent party so. The members hear of it with their next update."""
    state = decision.state
    state.updates += 1
    decision.dropped.append(party)
    decision.tell(
        party, commands.Update, number=state.updates, progress=decision.progress, absent=state.absent
    )
