"""Starting steps, hearing from their tasks, and trying them again."""

from collections import Counter

from fedsched.core.coordination import reasons
from fedsched.core.coordination.decision import Decision, stop_fields
from fedsched.core.coordination.reserving import resize
from fedsched.core.coordination.state import Attempt, Failure
from fedsched.core.protocol import commands
from fedsched.core.protocol.reports import TaskFact
from fedsched.core.status import Reason, Status

# Tasks of a step mostly end together. Only those that outlast a partner by this much are told of it,
# so that a `recv` from it can fail.
TELL_ENDED_AFTER_MS = 200
BACKOFF_MAX_MS = 300_000
FALSE_STARTS_FREE = 50

# How far down the ready steps to look for one that fits.
LOOKAHEAD_STEPS = 64


def start_ready_steps(decision: Decision) -> None:
    state, cores = decision.state, decision.plan.step_cores
    in_use: Counter[str] = Counter()
    for step in state.active:
        in_use.update(cores[step])
    crowded_out: Counter[str] = Counter()
    for attempt in state.ready[:LOOKAHEAD_STEPS]:
        if not decision.due(attempt.not_before_ms):
            continue
        needed = {party: n for party, n in cores[attempt.step].items() if party in state.members}
        if all(in_use[party] + n <= state.members[party].cores for party, n in needed.items()):
            in_use.update(needed)
            _start(decision, attempt)
        else:
            crowded_out.update(needed)
    resize(decision, in_use, in_use + crowded_out)


def _start(decision: Decision, attempt: Attempt) -> None:
    state = decision.state
    state.ready.remove(attempt)
    state.active[attempt.step] = attempt
    attempt.started_ms, attempt.failure = decision.now_ms, None
    seats = decision.plan.seats[attempt.step]
    attempt.unfinished = [seat for seat in seats if seat.party_id in state.members]
    absent = sorted({seat.party_id for seat in seats} - state.members.keys())
    reused = attempt.step in (state.reused or ())
    for seat in attempt.unfinished:
        decision.tell_task(attempt, seat, commands.CreateTask, resume_at=attempt.resume_at, absent=absent)
        if reused:
            decision.tell_task(attempt, seat, commands.SetTaskStatus)
        else:
            user_id = decision.plan.spec.users.get(seat.party_id)
            decision.tell_task(attempt, seat, commands.StartTask, user_id=user_id)


def watch_active_steps(decision: Decision) -> None:
    for attempt in list(decision.state.active.values()):
        if attempt.failure is not None or decision.state.status.ended:
            continue
        timeout_s = decision.plan.spec.steps[attempt.step].timeout
        if timeout_s is not None and decision.due(attempt.started_ms + int(timeout_s * 1000)):
            failure = Failure(status=Status.TIMEOUT, reason=reasons.step_timed_out(attempt, timeout_s))
            _fail(decision, attempt, failure, lost=False)
        elif attempt.tell_ended_ms is not None and decision.due(attempt.tell_ended_ms):
            attempt.tell_ended_ms = None
            for seat in attempt.unfinished:
                decision.tell_task(attempt, seat, commands.UpdateTask, ended=attempt.finished)


def hear_task(decision: Decision, fact: TaskFact) -> None:
    state = decision.state
    attempt = state.active.get(fact.step)
    if attempt is None or attempt.version != fact.version or fact.seat not in attempt.unfinished:
        return
    if not fact.status.ended:
        return
    attempt.unfinished.remove(fact.seat)
    attempt.checkpointed |= bool(fact.checkpoints)
    if fact.seat in decision.plan.working_seats[fact.step]:
        common = set(fact.checkpoints if attempt.checkpoints is None else attempt.checkpoints)
        attempt.checkpoints = sorted(common.intersection(fact.checkpoints))
    if fact.status.good:
        attempt.finished.append(fact.seat)
        if attempt.tell_ended_ms is None:
            attempt.tell_ended_ms = decision.now_ms + TELL_ENDED_AFTER_MS
        if fact.saved_model and fact.step not in state.fitted:
            state.fitted.append(fact.step)
    elif attempt.failure is None:
        # A task that never began, because its party had let the cores go, is not counted as lost at first.
        free = fact.lost and fact.started_ms is None
        failure = Failure(status=fact.status, reason=reasons.task_failed(decision.job_id, fact))
        # A party that withdraws stops its tasks, and word of that may come before word of the withdrawal.
        withdrew = fact.status is Status.CANCELED and decision.can_spare([fact.party_id])
        _fail(decision, attempt, failure, lost=fact.lost or withdrew, free=free)
    _conclude(decision, attempt)


def go_on_without(decision: Decision, party: str, reason: str) -> None:
    """Begins a new version of each step that a dropped party had not finished. That costs no retry."""
    for attempt in list(decision.state.active.values()):
        if all(seat.party_id != party for seat in attempt.unfinished):
            continue
        attempt.unfinished = [seat for seat in attempt.unfinished if seat.party_id != party]
        if attempt.failure is None:
            text = f"Step {attempt.step} goes on without party {party}. {reason}"
            cause = Reason(text=text, party_id=party, step=attempt.step)
            _stop(decision, attempt, Failure(status=Status.CANCELED, reason=cause))
        _conclude(decision, attempt)


def _conclude(decision: Decision, attempt: Attempt) -> None:
    state = decision.state
    if attempt.unfinished or state.status.ended:
        return
    del state.active[attempt.step]
    state.may_grow = True
    if attempt.failure is None:
        _succeed(decision, attempt)
    else:
        _try_again(decision, attempt)


def _fail(decision: Decision, attempt: Attempt, failure: Failure, lost: bool, free: bool = False) -> None:
    step = decision.plan.spec.steps[attempt.step]
    if lost:
        attempt.false_starts += free
        attempt.losses += not free or attempt.false_starts > FALSE_STARTS_FREE
        again = attempt.losses <= decision.rules.losses_max
    else:
        delay_ms = int(step.retry_delay * 1000)
        attempt.not_before_ms = decision.now_ms + max(
            delay_ms, min(delay_ms << attempt.retries, BACKOFF_MAX_MS)
        )
        attempt.retries += 1
        again = attempt.retries <= step.retries and failure.status is not Status.CANCELED
    if not again:
        decision.end(failure.status, reasons.out_of_tries(attempt, failure.reason, lost))
        return
    _stop(decision, attempt, failure)


def _stop(decision: Decision, attempt: Attempt, failure: Failure) -> None:
    attempt.failure = failure
    for seat in attempt.unfinished:
        decision.tell_task(attempt, seat, commands.StopTask, **stop_fields(failure.status, failure.reason))


def _try_again(decision: Decision, attempt: Attempt) -> None:
    """Called once every task of the old version has ended, so two versions never run at once."""
    state = decision.state
    if state.reused:
        redone = decision.plan.with_downstream([attempt.step])
        state.reused = [step for step in state.reused if step not in redone]
    for absence in state.absent:
        absence.steps = [step for step in absence.steps if step != attempt.step]
    successor = Attempt(
        step=attempt.step,
        version=attempt.version + 1,
        retries=attempt.retries,
        losses=attempt.losses,
        false_starts=attempt.false_starts,
        resume_at=max(attempt.checkpoints or [], default=None),
        not_before_ms=attempt.not_before_ms,
        failure=attempt.failure,
    )
    state.ready.insert(0, successor)


def _succeed(decision: Decision, attempt: Attempt) -> None:
    state, plan = decision.state, decision.plan
    state.done += 1
    if attempt.checkpointed:
        for seat in attempt.finished:
            if seat.party_id in state.members:
                decision.tell_task(attempt, seat, commands.CleanTask)
    for step in plan.downstream[attempt.step]:
        missing = state.blocked.pop(step, len(plan.upstream[step])) - 1
        if missing:
            state.blocked[step] = missing
        else:
            state.ready.append(Attempt(step=step, version=state.versions.pop(step, 0)))
    if state.done == len(plan.order):
        decision.end(Status.SUCCESS, None)
