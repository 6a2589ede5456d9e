"""Says which members a job is missing, and how long it waits for each."""

from fedsched.core.coordination.decision import Decision
from fedsched.core.protocol.reports import Consent

# A member that has accepted the job is dropped once it has been unreachable for this long.
LOST_AFTER_MS = 10_000


def unreachable(decision: Decision) -> list[str]:
    return [party for party, member in decision.state.members.items() if member.down_since_ms is not None]


def missing(decision: Decision) -> list[str]:
    """The members that have not accepted the job, or cannot be reached."""
    members = decision.state.members.items()
    return [p for p, m in members if m.consent is not Consent.ACCEPTED or m.down_since_ms is not None]


def _wait_ms(decision: Decision) -> int:
    return int(decision.plan.spec.quorum_wait * 1000)


def _start_by_ms(decision: Decision) -> int:
    state = decision.state
    return state.opened_ms + _wait_ms(decision) if state.started_ms is None else 0


def overdue_ms(decision: Decision, party: str) -> int:
    """From when the job goes on without a missing member, if the rest are a quorum."""
    member = decision.state.members[party]
    # Links come back one by one, so once enough have, the time of the rest counts anew.
    since_ms = decision.state.regained_ms
    if member.consent is Consent.ACCEPTED and member.down_since_ms is not None:
        since_ms = max(since_ms, member.down_since_ms)
    return max(_start_by_ms(decision), since_ms + min(_wait_ms(decision), LOST_AFTER_MS))


def give_up_ms(decision: Decision, party: str) -> int:
    """When the job stops waiting for an unreachable member, whatever follows from that."""
    down_since_ms = decision.state.members[party].down_since_ms
    assert down_since_ms is not None
    at_ms = down_since_ms + decision.rules.peer_timeout_ms
    return max(at_ms, _start_by_ms(decision)) if decision.plan.has_quorum(party) else at_ms
