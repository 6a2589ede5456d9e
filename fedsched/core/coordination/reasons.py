"""The sentences that say why a job waits or ended."""

from collections.abc import Iterable

from fedsched.core.coordination.decision import Decision
from fedsched.core.coordination.state import Attempt
from fedsched.core.protocol.reports import Consent, Reservation, TaskFact
from fedsched.core.spec.faults import Fault
from fedsched.core.spec.packages import AWAITS_OFFER
from fedsched.core.status import Reason, Status
from fedsched.core.units import clock_time, format_duration

POSITION_COUNTED_MAX = 1000
_ORDINALS = ("first", "second", "third", "fourth", "fifth", "sixth", "seventh", "eighth", "ninth", "tenth")


def sentence(text: str) -> str:
    return text if text.endswith((".", "?", "!")) else f"{text}."


def at_parties(parties: Iterable[str]) -> str:
    names = list(dict.fromkeys(parties))
    return f"party {names[0]}" if len(names) == 1 else f"parties {', '.join(names)}"


def task_failed(job_id: str, fact: TaskFact) -> Reason:
    verb = "was lost" if fact.lost else "was stopped" if fact.status is Status.CANCELED else "failed"
    return Reason(
        text=sentence(
            f"Step {fact.step} {verb} at party {fact.party_id}: {fact.reason or 'no reason given'}"
        ),
        remedy=f"Party {fact.party_id} can read the details with `fedsched job logs {job_id} --step "
        f"{fact.step}`. Once the cause is mended, `fedsched job rerun {job_id}` goes on from that step.",
        party_id=fact.party_id,
        step=fact.step,
    )


def out_of_tries(attempt: Attempt, reason: Reason, lost: bool) -> Reason:
    if lost:
        more = f" It was lost {attempt.losses} times, which is more than the setting `lost_task_retries`."
    else:
        more = f" It was tried {attempt.retries} times." if attempt.retries > 1 else ""
    return Reason(**{**reason.model_dump(), "text": reason.text + more})


def step_timed_out(attempt: Attempt, timeout_s: float) -> Reason:
    return Reason(
        text=f"Step {attempt.step} was still running at {at_parties(s.party_id for s in attempt.unfinished)} "
        f"after {format_duration(timeout_s)}, the step's `timeout`.",
        remedy=f"Raise `timeout` of step {attempt.step}, or read its log at that party to see what it waits for.",
        party_id=attempt.unfinished[0].party_id,
        step=attempt.step,
    )


def job_timed_out(decision: Decision) -> Reason:
    limit = f"The job ran for longer than {format_duration(decision.plan.spec.timeout)}, its `timeout`."
    remedy = "Raise the job's `timeout`, or read the step's log at that party to see what it waits for."
    for attempt in decision.state.active.values():
        parties = [seat.party_id for seat in attempt.unfinished]
        text = f"{limit} Step {attempt.step} was still running at {at_parties(parties)}."
        return Reason(text=text, remedy=remedy, party_id=parties[0], step=attempt.step)
    return _after(limit, remedy, waiting(decision))


def waited_too_long(decision: Decision) -> Reason:
    limit = format_duration(decision.rules.wait_timeout_ms / 1000)
    text = f"The job did not get its turn within {limit}, the initiator's setting `wait_timeout`."
    return _after(text, f"Try again with `fedsched job rerun {decision.job_id}`.", waiting(decision))


def _after(text: str, remedy: str, wait: Reason | None) -> Reason:
    if wait is None:
        return Reason(text=text, remedy=remedy)
    return Reason(text=f"{text} {wait.text}", remedy=remedy, party_id=wait.party_id, step=wait.step)


def unreachable(party: str, problem: str, since_ms: int, outcome: str) -> Reason:
    return Reason(
        text=f"Party {party} is unreachable since {clock_time(since_ms)}: {problem}; {outcome}.",
        remedy=f"Run `fedsched peer check {party}`, and ask that party whether its server is up.",
        party_id=party,
    )


def awaits_approval(job_id: str, party: str, notes: Iterable[Fault] = ()) -> Reason:
    """`notes` are the party's. One may say that it holds the job for an offer instead."""
    if offer := next((note for note in notes if note.code == AWAITS_OFFER), None):
        return Reason(text=offer.message, remedy=offer.hint, party_id=party)
    return Reason(
        text=f"The job waits for approval at party {party}, since no grant there covers it.",
        remedy=f"An admin of party {party} can see what it would reveal with `fedsched job get {job_id}`, "
        f"and run `fedsched job approve {job_id}`.",
        party_id=party,
    )


def awaits_turn(job_id: str) -> Reason:
    return Reason(
        text="The job waits for its turn in its sweep.",
        remedy=f"It starts by itself. `fedsched sweep get {job_id}` shows the jobs before it.",
    )


def awaits_cores(party: str, needed: int, free: int, position: int) -> Reason:
    if 1 <= position <= len(_ORDINALS):
        place = _ORDINALS[position - 1]
    else:
        place = f"number {position}{' or later' if position >= POSITION_COUNTED_MAX else ''}"
    room = f"{needed} needed, {free} free" if free < needed else "the free ones are kept for a larger job"
    return Reason(
        text=f"The job waits for {needed} core{'s' * (needed != 1)} at party {party} "
        f"({room}), {place} in line.",
        remedy=f"It starts by itself when jobs at party {party} end. To go sooner, stop one or ask for fewer cores.",
        party_id=party,
    )


def waiting(decision: Decision) -> Reason | None:
    """What holds a live job up, if anything does."""
    state = decision.state
    for party, member in state.members.items():
        if member.down_since_ms is not None:
            deadline = clock_time(member.down_since_ms + decision.rules.peer_timeout_ms)
            return unreachable(party, member.problem, member.down_since_ms, f"the job gives up at {deadline}")
    for party, member in state.members.items():
        if member.consent is Consent.HELD:
            return awaits_approval(decision.job_id, party, member.notes)
    for party, member in state.members.items():
        if member.hold is Reservation.QUEUED:
            return awaits_cores(party, decision.plan.need[party], member.free, member.position)
    for attempt in [*state.active.values(), *state.ready[:1]]:
        if attempt.failure is not None:
            when = (
                f"at {clock_time(attempt.not_before_ms)}"
                if attempt.not_before_ms > decision.now_ms
                else "now"
            )
            cause = attempt.failure.reason
            remedy = "Nothing needs doing unless it fails again."
            return Reason(
                **{**cause.model_dump(), "text": f"{cause.text} It is tried again {when}.", "remedy": remedy}
            )
    silent = [party for party, member in state.members.items() if member.consent is Consent.UNKNOWN]
    if state.reused is None:
        silent = [party for party, member in state.members.items() if member.reusable is None]
    if silent:
        text = f"The job waits for an answer from {at_parties(silent)}."
        return Reason(
            text=text,
            remedy="This takes a moment; if it lasts, run `fedsched peer check`.",
            party_id=silent[0],
        )
    return None
