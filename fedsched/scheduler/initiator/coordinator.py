"""The initiator's side of a job: gives each event to the core, and commits what it decides."""

import logging

from fedsched.core.coordination import state as events
from fedsched.core.coordination.advance import advance
from fedsched.core.coordination.state import Event, State
from fedsched.core.errors import Forbidden, Invalid
from fedsched.core.protocol import commands
from fedsched.core.protocol.commands import Command
from fedsched.core.protocol.encoding import Code, Reply, done, parse
from fedsched.core.protocol.reports import Consent, MemberState, Reusable, TaskFact, Verdict
from fedsched.core.spec.faults import Fault
from fedsched.core.status import Reason, Status
from fedsched.db.models import Job
from fedsched.operation import outbox
from fedsched.operation.access import audit
from fedsched.operation.job_saver import JobSaver
from fedsched.operation.store import Store
from fedsched.scheduler.federated import FederatedScheduler

log = logging.getLogger(__name__)

_ANSWERED_WITH_STANDING = (
    *(commands.Create, commands.Align, commands.CheckDependence, commands.ApplyResources, commands.Start),
)
_ANSWERED_WITH_FACT = (commands.StartTask, commands.CollectTask, commands.SetTaskStatus, commands.StopTask)


class Coordinator:
    """Every method runs inside the caller's write transaction."""

    def __init__(self, store: Store, jobs: JobSaver, federated: FederatedScheduler) -> None:
        self._store = store
        self._jobs = jobs
        self._federated = federated
        self._rules = store.settings.rules

    def state(self, job: Job) -> State:
        assert job.coordination is not None, f"job {job.job_id} has another initiator"
        return State.model_validate_json(job.coordination)

    def begin(self, job: Job, state: State, opened: events.Opened) -> None:
        self._jobs.change(job, coordination=state.model_dump_json())
        self.handle(job, opened)

    def handle(self, job: Job, event: Event) -> None:
        if job.ended_ms is not None or job.deleted:
            return
        store, jobs = self._store, self._jobs
        decision = advance(
            job.job_id, jobs.plan(job), self._rules, str(job.coordination), event, store.now_ms()
        )
        state = decision.state
        if decision.ended_now:
            outbox.supersede(job)
            jobs.change(job, verdict=True)
            audit.record(
                store,
                "job.end",
                job.job_id,
                "(server)",
                status=state.status,
                reason=state.reason and state.reason.text,
            )
            log.info(
                "Job ended as %s. %s",
                state.status,
                state.reason.text if state.reason else "",
                extra={"job_id": job.job_id},
            )
        jobs.change(
            job, coordination=state.model_dump_json(exclude_defaults=True), progress=decision.progress
        )
        jobs.set_status(job, state.status, state.reason)
        jobs.note_waits(
            job, ((p, m.consent, m.hold, m.down_since_ms is not None) for p, m in state.members.items())
        )
        jobs.wake_at(job, decision.wake_ms)
        for command in decision.commands:
            if isinstance(command, commands.CreateTask) and command.party_id != store.party_id:
                jobs.add_task(job, command.key)
        self._federated.post(job, [(command.party_id, command) for command in decision.commands])

    def on_report(self, job: Job, command: commands.ReportTask) -> Reply:
        if command.fact.key(job.job_id) != command.key:
            raise Forbidden("A report must be about the task that its path names.")
        return done(effective=self._hear_fact(job, command.fact))

    def on_standing(self, job: Job, command: commands.ReportMemberState) -> Reply:
        self.handle(job, events.MemberStateHeard(command.party_id, command.standing))
        return done(self.verdict(job))

    def on_stop(self, job: Job, command: commands.RequestStop) -> Reply:
        live = job.ended_ms is None
        # Whatever its words, the reason is marked as that member's.
        text = command.reason.text
        if f"party {command.party_id}".casefold() not in text.casefold():
            text = f"Party {command.party_id} stopped the job: {text}"
        reason = Reason(text=text, remedy=command.reason.remedy, party_id=command.party_id)
        self.handle(job, events.EndRequested(command.status, reason))
        return done(self.verdict(job), effective=live)

    def verdict(self, job: Job) -> Verdict:
        return Verdict(run=job.run, status=Status(job.status), reason=job.reason, progress=job.progress)

    def on_reply(self, job: Job, party: str, command: Command, reply: Reply) -> None:
        if command.run != job.run:
            return
        try:
            if reply.data is not None or (reply.ok and isinstance(command, _ANSWERED_WITH_STANDING)):
                self._hear_data(job, party, command, reply.data)
        except Invalid as error:
            reply = Reply(retcode=Code.INVALID, retmsg=f"Its reply makes no sense. {error.message}")
        # A refusal that came with a standing has been heard already, and in more detail.
        if reply.ok or (reply.retcode == Code.REFUSED and reply.data is not None):
            return
        if isinstance(command, commands.Create):
            reason = Reason(text=f"Party {party} refused the job. {reply.retmsg}", party_id=party)
            standing = MemberState(
                run=job.run, consent=Consent.REFUSED, reason=reason, faults=[Fault(message=reason.text)]
            )
            self.handle(job, events.MemberStateHeard(party, standing))
        else:
            text = f"Party {party} did not carry out a command of the job: {reply.retmsg}"
            reason = Reason(
                text=text, remedy=f"Party {party} may find more in its server's log.", party_id=party
            )
            self.handle(job, events.EndRequested(Status.FAILED, reason))

    def _hear_data(self, job: Job, party: str, command: Command, data: object) -> None:
        if isinstance(command, _ANSWERED_WITH_STANDING):
            self.handle(job, events.MemberStateHeard(party, parse(MemberState, data)))
        elif isinstance(command, commands.CheckInheritance):
            self.handle(job, events.ReuseHeard(party, parse(Reusable, data).steps))
        elif isinstance(command, _ANSWERED_WITH_FACT):
            fact = parse(TaskFact, data)
            if fact.key(job.job_id) != command.key:
                raise Invalid("It is about another task.")
            self._hear_fact(job, fact)

    def _hear_fact(self, job: Job, fact: TaskFact) -> bool:
        news = fact.party_id == self._store.party_id or self._jobs.record_fact(job, fact)
        if news and fact.status.ended:
            self.handle(job, events.TaskHeard(fact))
        return news
