"""Routes each command, reply and effect to its handler, within one write transaction."""

import logging
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import TypeVar, assert_never

from fedsched.core.coordination import state as events
from fedsched.core.errors import FedschedError, Unavailable
from fedsched.core.protocol import commands
from fedsched.core.protocol.commands import Command, Sender
from fedsched.core.protocol.encoding import Code, Reply, done, refusal
from fedsched.core.status import Reason, Status
from fedsched.core.tasks import TaskKey
from fedsched.db.database import is_outage
from fedsched.db.models import Job
from fedsched.operation.access import sweeps
from fedsched.operation.job_saver import JobSaver
from fedsched.operation.store import Store
from fedsched.scheduler import effects
from fedsched.scheduler.authority import job_for
from fedsched.scheduler.initiator.coordinator import Coordinator
from fedsched.scheduler.initiator.sweep_turns import SweepTurns
from fedsched.scheduler.member.consent import Consents
from fedsched.scheduler.member.cores import Cores
from fedsched.scheduler.member.handlers import MemberHandlers
from fedsched.scheduler.member.liveness import Liveness
from fedsched.scheduler.member.reports import Reports
from fedsched.scheduler.tasks.controller import TaskController
from fedsched.scheduler.tasks.reuse import Reuse
from fedsched.scheduler.tasks.runner import Runner, not_stored
from fedsched.transport.interface import LinkError
from fedsched.worker.engine import Outcome

log = logging.getLogger(__name__)

T = TypeVar("T")


@dataclass(frozen=True)
class Dispatcher:
    """Calls the handlers. Whatever calls a handler, here or directly, does so inside `write`."""

    store: Store
    jobs: JobSaver
    coordinator: Coordinator
    member: MemberHandlers
    consents: Consents
    liveness: Liveness
    reports: Reports
    cores: Cores
    tasks: TaskController
    reuse: Reuse
    runner: Runner
    sweep_turns: SweepTurns

    @contextmanager
    def write(self, guarded: bool = True, synced: bool = True) -> Iterator[None]:
        """A write transaction, which carries out the effects emitted in it before it commits."""
        with self.store.db.write(guarded, synced) as transaction:
            assert effects.Effect not in transaction.cache, "these transactions do not nest"
            pending = transaction.cache[effects.Effect] = deque()
            yield
            while pending:
                self._carry_out(pending.popleft())
            del transaction.cache[effects.Effect]

    def _carry_out(self, effect: effects.Effect) -> None:
        match effect:
            case effects.RunCommand(job, command):
                self.on_reply(job, self.store.party_id, command, self._run_own(command))
            case effects.ReportState(job):
                self.reports.send_state(job)
            case effects.WindUp(job, reason):
                self.member.wind_up(job, reason)
            case effects.AdmitJobs():
                self.cores.admit()
            case effects.MoveSweep(job):
                self.sweep_turns.after(job)
            case effects.StartProcess():
                self.store.after_commit(partial(self.runner.start, effect, self.on_task_end))
            case effects.UpdateProcess():
                self.store.after_commit(partial(self.runner.update, effect))
            case _:
                assert_never(effect)

    def _run_own(self, command: Command) -> Reply:
        """As with a partner's, a command that raises changes nothing, and its error is only its own job's."""
        try:
            with effects.savepoint(self.store, self.jobs):
                return self.on_command(self.store.party_id, command)
        except Exception as error:
            if is_outage(error):
                raise
            return reply_to_error(error, command)

    def on_command(self, sender: str, command: Command) -> Reply:
        """A command that changes a job which this party has opened."""
        if (job := job_for(self.store, self.jobs, sender, command)) is None:
            return done(effective=False)
        if command.sender is Sender.INITIATOR:
            self.liveness.hear(job)
        match command:
            # A partner's `create` opens the job in `inbox`. Only the initiator's own comes here.
            case commands.Create() | commands.Align():
                return self.reports.answer(job)
            case commands.CheckDependence():
                return self.member.check_dependence(job)
            case commands.CheckInheritance():
                return self.reuse.offer(job)
            case commands.ApplyResources():
                return self.reports.answer(job, self.cores.apply(job, command))
            case commands.ReturnResources():
                return self.member.return_resources(job, command)
            case commands.Start():
                return self.member.start(job)
            case commands.Update():
                return self.member.update(job, command)
            case commands.SetStatus():
                return self.member.set_status(job, command)
            case commands.SaveModel():
                return self.member.save_model(job, command)
            case commands.Stop():
                return done(effective=self.tasks.stop_all(job, command.status, command.reason))
            case commands.Clean():
                return done(effective=self.tasks.remove_leftovers(job))
            case commands.EndSweep():
                return done(effective=sweeps.hear_end(self.store, self.jobs, job))
            case commands.CreateTask():
                return self.tasks.create(job, command)
            case commands.StartTask():
                return self.tasks.start(job, command)
            case commands.CollectTask():
                return self.tasks.collect(job, command)
            case commands.UpdateTask():
                return self.tasks.update(job, command)
            case commands.SetTaskStatus():
                return self.tasks.pass_over(job, command)
            case commands.StopTask():
                return self.tasks.stop(job, command)
            case commands.CleanTask():
                return self.tasks.clean(command)
            case commands.ReportTask():
                return self.coordinator.on_task_report(job, command)
            case commands.ReportMemberState():
                return self.coordinator.on_member_state(job, command)
            case commands.RequestStop():
                return self.coordinator.on_stop(job, command)
        raise AssertionError(f"{type(command).__name__} has no handler")

    def on_reply(self, job: Job, party: str, command: Command, reply: Reply) -> None:
        if command.sender is Sender.INITIATOR:
            self.coordinator.on_reply(job, party, command, reply)
        elif command.run == job.run and not self.jobs.leads(job) and not job.verdict:
            self.liveness.hear(job)
            self.member.on_reply(job, reply)

    def on_link(self, job: Job, peer: str, error: LinkError | None) -> None:
        """The link to a peer of the job has broken, or with None has come back."""
        if job.ended_ms is not None:
            self.jobs.announce(job)  # Its reason says who has yet to confirm the ending.
        elif not self.jobs.leads(job):
            self.liveness.link_changed(job, error.problem if error else None)
        elif error is None:
            self.coordinator.handle(job, events.Reachable(peer))
        else:
            remedy = error.remedy if error.hopeless else ""
            self.coordinator.handle(job, events.Unreachable(peer, error.problem, remedy))

    def on_timer(self, job: Job) -> None:
        if self.jobs.leads(job):
            self.coordinator.handle(job, events.Tick())
        else:
            self.liveness.tick(job)

    def on_task_end(self, key: TaskKey, outcome: Outcome) -> None:
        """Called by the runner, outside any transaction. If the outcome cannot be stored, the task fails."""
        try:
            self._end_task(key, partial(self.tasks.finish, key, outcome))
        except Unavailable:
            raise
        except Exception as error:
            log.exception("The results of task %s could not be stored.", key, extra={"job_id": key.job_id})
            self._fail_task(key, not_stored(error))

    def _fail_task(self, key: TaskKey, reason: str) -> None:
        try:
            self._end_task(key, partial(self.tasks.fail, key, reason))
        except Unavailable:
            raise
        except Exception as error:
            self.give_up(key.job_id, f"record the end of step {key.step}", error)
            self._end_task(key, partial(self.tasks.write_off, key))

    def _end_task(self, key: TaskKey, record: Callable[[], None]) -> None:
        with self.write():
            record()
            self.store.after_commit(partial(self.runner.forget, key))

    def give_up(self, job_id: str, what: str, error: Exception) -> None:
        """Outside any transaction. Fails a job for an error that would come again: this party could not do `what`."""
        text = f"Party {self.store.party_id} could not {what} ({type(error).__name__})."
        log.error("%s", text, exc_info=error, extra={"job_id": job_id})
        reason = Reason(text=text, remedy="Its server's log has the details.")
        try:
            self._fail(job_id, self.end, reason)
        except Unavailable:
            raise
        except Exception:
            log.exception("The job's parties could not be told of its end.", extra={"job_id": job_id})
            self._fail(job_id, self._end_here, reason)
            self._move_sweep(job_id)

    def _move_sweep(self, job_id: str) -> None:
        """In a commit of its own, since the job must stay ended even if this fails too."""
        try:
            with self.write():
                if (job := self.jobs.get(job_id)) and not job.deleted and self.jobs.leads(job):
                    self.sweep_turns.after(job)
        except Unavailable:
            raise
        except Exception:
            log.exception("If the job is in a sweep, that could not go on.", extra={"job_id": job_id})

    def _fail(self, job_id: str, end: Callable[[Job, Status, Reason], None], reason: Reason) -> None:
        with self.write():
            if (job := self.jobs.get(job_id)) and job.ended_ms is None and not job.deleted:
                end(job, Status.FAILED, reason)

    def _end_here(self, job: Job, status: Status, reason: Reason) -> None:
        """Needs nothing of the job but its row. The other parties learn of the end when they ask."""
        self.jobs.change(job, verdict=self.jobs.leads(job))
        self.jobs.set_status(job, status, reason)
        self.consents.withdraw(job, status, reason)

    def end(self, job: Job, status: Status, reason: Reason) -> None:
        """Ends a live job from this party's side, whether it is the initiator or not."""
        if self.jobs.leads(job):
            self.coordinator.handle(job, events.EndRequested(status, reason))
        else:
            self.consents.stop(job, reason, status)


def reply_to_error(error: Exception, command: Command | None) -> Reply:
    if isinstance(error, FedschedError):
        return refusal(error)
    log.error("A command failed.", exc_info=error, extra={"job_id": command and command.job_id})
    return Reply(retcode=Code.ERROR, retmsg=f"its server raised {type(error).__name__}.")


def together_or_alone(
    items: Sequence[T], commit: Callable[[Sequence[T]], None], failed: Callable[[T, Exception], None]
) -> None:
    """Commits all items at once or, if that raises, one by one, so that one item's error is its own.

    An outage is nobody's error, and is raised.
    """
    try:
        commit(items)
    except Unavailable:
        raise
    except Exception as error:
        if len(items) == 1:
            return failed(items[0], error)
        log.debug("A batch failed, and is taken apart.")
        for item in items:
            together_or_alone([item], commit, failed)
