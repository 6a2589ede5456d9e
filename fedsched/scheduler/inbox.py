"""Receives the commands that other parties send, alone or in batches."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from fedsched.core.errors import Forbidden, Unavailable
from fedsched.core.names import is_job_of
from fedsched.core.protocol import commands
from fedsched.core.protocol.commands import Command
from fedsched.core.protocol.encoding import Code, Reply, Request, decode
from fedsched.core.protocol.reports import Findings
from fedsched.core.spec.plan import Plan
from fedsched.operation.access import sweeps
from fedsched.operation.access.agreements import Basis
from fedsched.operation.access.audit_reads import AuditReads
from fedsched.operation.job_saver import JobSaver
from fedsched.operation.store import Store
from fedsched.scheduler.authority import plan_for
from fedsched.scheduler.dispatch import Dispatcher, reply_to_error, together_or_alone
from fedsched.scheduler.initiator.rerun import Reruns
from fedsched.scheduler.member.handlers import MemberHandlers
from fedsched.scheduler.member.preflight import Preflight
from fedsched.scheduler.sharing.traces import Traces
from fedsched.scheduler.sharing.tracker import Tracker

_LATER = Reply(retcode=Code.LATER, retmsg="an earlier command of this job failed")


class _Change(NamedTuple):
    """A command that is ready for its transaction, with its place in the batch."""

    place: int
    command: Command
    checked: tuple[Plan, Findings, Basis] | None  # For a `create`.


@dataclass(frozen=True)
class Inbox:
    """Answers questions at once, and gives changes to the dispatcher."""

    store: Store
    jobs: JobSaver
    dispatcher: Dispatcher
    member: MemberHandlers
    preflight: Preflight
    reruns: Reruns
    tracker: Tracker
    traces: Traces
    audit_reads: AuditReads

    def receive(self, sender: str, requests: Sequence[Request]) -> list[Reply]:
        """Answers each command by itself, but commits them together whenever all go well.

        Raises `Unavailable` if this party cannot serve now; the sender then tries them all again.
        """
        start_ns = time.time_ns()
        replies: dict[int, Reply] = {}
        changes: list[_Change] = []
        # By job, its first change that met an error. Later ones must not overtake it, since it is sent again.
        failed_at: dict[str, int] = {}

        def fail(place: int, command: Command | None, error: Exception) -> None:
            replies[place] = _reply_to(error, command)
            if command and not command.is_question and replies[place].retcode == Code.ERROR:
                failed_at[command.job_id] = min(place, failed_at.get(command.job_id, place))

        def commit(batch: Sequence[_Change]) -> None:
            with self.dispatcher.write():
                answers = {
                    each.place: _LATER
                    if failed_at.get(each.command.job_id, each.place) < each.place
                    else self._apply(sender, each)
                    for each in batch
                }
            replies.update(answers)

        with self.audit_reads.together():
            for place, request in enumerate(requests):
                command = None
                try:
                    if (command := decode(request)).is_question:
                        replies[place] = self._answer(sender, command)
                    else:
                        changes.append(_Change(place, command, self._check(sender, command)))
                except Exception as error:
                    fail(place, command, error)
            if changes:
                together_or_alone(changes, commit, lambda each, error: fail(each.place, each.command, error))
                noted = [requests[each.place] for each in changes], [replies[each.place] for each in changes]
                self.jobs.request_times.note(False, sender, *noted, start_ns)
        return [replies[place] for place in range(len(requests))]

    def _answer(self, sender: str, question: Command) -> Reply:
        """A question runs outside any transaction, may take its time, and may call other parties."""
        match question:
            case commands.Validate():
                return self.preflight.on_validate(sender, question)
            case commands.CheckRerun():
                return self.reruns.on_check(sender, question)
            case commands.RequestRerun():
                return self.reruns.on_request(sender, question)
            case commands.GetMetrics():
                return self.tracker.on_metrics(sender, question)
            case commands.GetSummary():
                return self.tracker.on_summary(sender, question)
            case commands.GetOutputs():
                return self.tracker.on_outputs(sender, question)
            case commands.GetSpans():
                return self.traces.on_spans(sender, question)
        raise AssertionError(f"{type(question).__name__} has no handler")

    def _check(self, sender: str, command: Command) -> tuple[Plan, Findings, Basis] | None:
        """Does the slow part of a change before its transaction begins."""
        if isinstance(command, commands.CheckDependence):
            self.preflight.refresh()
        if not isinstance(command, commands.Create):
            return None
        if command.party_id != self.store.party_id:
            raise Forbidden(f"This is party {self.store.party_id}, not {command.party_id}.")
        if not is_job_of(sender, command.job_id):
            raise Forbidden(f"That is not an id for a job of party {sender}.")
        plan = plan_for(self.store, self.jobs, sender, command)
        basis = Basis(sender)
        if isinstance(command, commands.UpdateParameters):
            with self.store.db.read():
                basis = self.reruns.basis_at_member(sender, command, plan)
        elif plan.spec.sweep:
            with self.store.db.read():
                basis = sweeps.basis(self.jobs, command.job_id, command.run, sender, plan)
        return plan, self.preflight.examine(plan, sender, basis), basis

    def _apply(self, sender: str, change: _Change) -> Reply:
        if change.checked is not None and isinstance(change.command, commands.Create):
            return self.member.open(sender, change.command, *change.checked)
        return self.dispatcher.on_command(sender, change.command)


def _reply_to(error: Exception, command: Command | None) -> Reply:
    if isinstance(error, Unavailable) and error.code != "partner":
        raise error
    return reply_to_error(error, command)
