"""This party's side of a job as a whole: consent, following the initiator, and doing without it."""

import logging

from fedsched.core.coordination.reasons import sentence
from fedsched.core.errors import Forbidden, Invalid
from fedsched.core.protocol import commands
from fedsched.core.protocol.commands import Command
from fedsched.core.protocol.encoding import Code, Reply, done, parse
from fedsched.core.protocol.reports import Consent, Findings, MemberState, Reservation, Verdict
from fedsched.core.spec.faults import Fault
from fedsched.core.spec.plan import Plan
from fedsched.core.status import Reason, Status
from fedsched.core.units import format_duration
from fedsched.db.models import Job
from fedsched.operation import webhooks
from fedsched.operation.access import audit
from fedsched.operation.access.quotas import JOB_BYTES_MIN, Quotas
from fedsched.operation.data.models import Models
from fedsched.operation.job_saver import JobSaver
from fedsched.operation.store import Store
from fedsched.scheduler.federated import FederatedScheduler
from fedsched.scheduler.member.cores import Cores
from fedsched.scheduler.member.preflight import Examiner
from fedsched.scheduler.tasks.controller import TaskController

log = logging.getLogger(__name__)

# Noting every word from the initiator would cost a write for each; deadlines need no such precision.
HEARD_PRECISION_MS = 250


class Membership:
    """Every method runs inside the caller's write transaction. The initiator is a member too."""

    def __init__(
        self,
        store: Store,
        jobs: JobSaver,
        federated: FederatedScheduler,
        examiner: Examiner,
        cores: Cores,
        tasks: TaskController,
        models: Models,
        quotas: Quotas,
    ) -> None:
        self._store = store
        self._jobs = jobs
        self._federated = federated
        self._examiner = examiner
        self._cores = cores
        self._tasks = tasks
        self._models = models
        self._quotas = quotas
        self._rules = store.settings.rules

    def _leads(self, job: Job) -> bool:
        return job.initiator == self._store.party_id

    def standing(self, job: Job) -> MemberState:
        findings = job.findings or {}
        standing = MemberState(
            run=job.run,
            consent=Consent(job.consent),
            reason=findings.get("reason"),
            faults=findings.get("faults", []),
            notes=findings.get("notes", []) if job.turn == 0 else [],
            digests=findings.get("digests", {}) if job.turn == 0 else {},
            polled=self._tasks.is_polled(job),
            turn=job.turn,
            hold=Reservation(job.hold),
            cores=job.cores,
        )
        if job.hold == Reservation.QUEUED:
            standing.free, standing.position = self._cores.free_for(job.initiator), self._cores.position(job)
        return standing

    def answer(self, job: Job, effective: bool = True) -> Reply:
        reply = done(self.standing(job), effective)
        if job.consent == Consent.REFUSED:
            reply.retcode, reply.retmsg = Code.REFUSED, job.findings["reason"]["text"]
        return reply

    def report(self, job: Job, even_if_polled: bool = False) -> None:
        if even_if_polled or not self._tasks.is_polled(job):
            self._to_initiator(job, commands.ReportMemberState, standing=self.standing(job))

    def _to_initiator(self, job: Job, kind: type[Command], **fields: object) -> None:
        self._federated.post_to_initiator(
            job, kind, self._jobs.plan(job).role_of(self._store.party_id), **fields
        )

    def open(self, sender: str, command: commands.Create, plan: Plan, findings: Findings) -> Reply:
        job = self._jobs.get(command.job_id)
        redo = set(command.redo if isinstance(command, commands.UpdateParameters) else ())
        if job is not None:
            if job.initiator != sender:
                raise Forbidden("That job id cannot be used.", "Submit the job again.")
            if job.deleted:
                raise Invalid(f"Party {self._store.party_id} has deleted the job.", "Submit it as a new job.")
            if command.run < job.run:
                return done(effective=False)
            if command.run == job.run:
                if command.digest != job.digest:
                    raise Invalid("This run of the job already has another spec.")
                return self.answer(job, effective=False)
            if self._jobs.plan(job).spec.parties != plan.spec.parties:
                raise Invalid("A rerun cannot change the job's parties.")
            # Whatever the initiator says, no output outlives a change to the step that made it.
            redo = plan.with_downstream(redo | plan.changed_since(self._jobs.plan(job)))
        self._quotas.check_room_for_job(sender, size_bytes := max(len(plan.text), JOB_BYTES_MIN))
        if job is not None:
            self._wind_up(job, Status.CANCELED, "The job was run again.")
            self._store.remove_after_commit(self._store.data.leftovers(job.job_id))
        job = self._jobs.open(command.job_id, plan, command.run, sender, command.user, redo)
        self._quotas.charge(job, size_bytes)
        audit.record(
            self._store,
            "job.receive",
            job.job_id,
            f"party:{sender}",
            user=command.user,
            run=job.run,
            digest=job.digest,
        )
        log.info("Job opened by party %s, run %d.", sender, command.run, extra={"job_id": job.job_id})
        self._jobs.wake_at(job, self._store.now_ms() + 2 * self._rules.heartbeat_ms)
        self.decide(job, findings)
        return self.answer(job)

    def decide(self, job: Job, findings: Findings) -> None:
        if findings.faults:
            self.refuse(job, findings.faults)
            return
        # A grant may have gone since the job was examined.
        held = findings.needs_approval or not self.allowed(job)
        if not held:
            self._note_origins(job)
        if held and job.consent != Consent.HELD:
            webhooks.notify(self._store, "job.needs_approval", job)
        remarks = findings.model_dump(include={"notes", "digests"}, exclude_defaults=True)
        self._jobs.change(job, consent=Consent.HELD if held else Consent.ACCEPTED, findings=remarks or None)

    def approve(self, job: Job) -> None:
        """A user of this party agrees to the spec, and to the tables that it reaches now."""
        self._jobs.change(job, approved=job.digest)
        self._note_origins(job)

    def _note_origins(self, job: Job) -> None:
        reached = self._examiner.footprint(self._jobs.plan(job)).tables
        self._jobs.change(job, origins=sorted({*reached, *(job.origins or ())}) or None)

    def refuse(self, job: Job, faults: list[Fault]) -> None:
        me = self._store.party_id
        text = " ".join([f"Party {me} refused the job.", *(fault.message for fault in faults)])
        step = next(
            (fault.path[1] for fault in faults if len(fault.path) > 1 and fault.path[0] == "steps"), None
        )
        reason = Reason(text=text, remedy=faults[0].hint, party_id=me, step=step and str(step))
        audit.record(self._store, "job.refuse", job.job_id, "(server)", reason=reason.text)
        self._withdraw(job, Consent.REFUSED, Status.FAILED, reason, faults)

    def stop(self, job: Job, reason: Reason, status: Status = Status.CANCELED) -> None:
        """Takes effect here at once, whether or not the initiator can be reached."""
        self._withdraw(
            job, Consent.STOPPED if status is Status.CANCELED else Consent.REFUSED, status, reason, []
        )
        self._to_initiator(job, commands.RequestStop, status=status, reason=reason)

    def _withdraw(
        self, job: Job, consent: Consent, status: Status, reason: Reason, faults: list[Fault]
    ) -> None:
        findings = {
            "reason": reason.model_dump(),
            "faults": [fault.model_dump(exclude_defaults=True) for fault in faults],
        }
        self._jobs.change(job, consent=consent, findings=findings)
        if not self._leads(job):
            self._jobs.set_status(job, status, reason)
        # After whatever the caller tells the initiator, so that it hears the cause before the effects.
        self._store.db.transaction.later.append(lambda: self._wind_up(job, Status.CANCELED, reason.text))

    def _wind_up(self, job: Job, status: Status, text: str) -> None:
        self._tasks.stop_all(job, status, text)
        self._cores.release(job)
        if (
            job.started_ms is None
        ):  # No `clean` will come, and a member may have sent it messages all the same.
            self._tasks.remove_leftovers(job)

    def align(self, job: Job, command: commands.Align) -> Reply:
        return self.answer(job)

    def check_dependence(self, job: Job, command: commands.CheckDependence) -> Reply:
        if job.ended_ms is None and job.consent == Consent.ACCEPTED:
            plan, me = self._jobs.plan(job), self._store.party_id
            if not self.allowed(job):
                faults = [
                    Fault(
                        message=f"Party {me} no longer has a grant that covers the job.",
                        hint="Ask it for one.",
                    )
                ]
            else:
                faults = list(self._examiner.missing(plan, job.initiator))
            if self._store.capacity.exceeded_by(plan.need[me]):
                faults.append(
                    Fault(message=f"Party {me} no longer has the {plan.need[me]} cores that the job needs.")
                )
            if faults:
                self.refuse(job, faults)
        return self.answer(job)

    def allowed(self, job: Job) -> bool:
        plan = self._jobs.plan(job)
        # An earlier job that it reads from may have been run again, on other tables.
        approved = job.approved == job.digest and set(self._examiner.footprint(plan).tables) <= set(
            job.origins or ()
        )
        return approved or self._examiner.granted(plan)

    def apply_resources(self, job: Job, command: commands.ApplyResources) -> Reply:
        return self.answer(job, self._cores.apply(job, command))

    def return_resources(self, job: Job, command: commands.ReturnResources) -> Reply:
        effective = self._cores.give_back(job, command)
        self._tasks.launch_ready(job)
        return done(effective=effective)

    def start(self, job: Job, command: commands.Start) -> Reply:
        effective = job.status in (Status.WAITING, Status.READY) and job.consent == Consent.ACCEPTED
        if effective and not self._leads(job):
            self._jobs.set_status(job, Status.RUNNING)
        return self.answer(job, effective)

    def update(self, job: Job, command: commands.Update) -> Reply:
        effective = command.number > job.update_number and job.ended_ms is None
        if effective:
            self._jobs.change(job, update_number=command.number, progress=command.progress)
            self._jobs.set_status(job, Status(job.status), command.reason)
        return done(effective=effective)

    def set_status(self, job: Job, verdict: commands.SetStatus | Verdict) -> Reply:
        effective = not job.verdict
        if effective:
            ending = {"status": verdict.status, "reason": verdict.reason and verdict.reason.text}
            audit.record(self._store, "job.end", job.job_id, f"party:{job.initiator}", **ending)
            self._jobs.change(job, verdict=True, progress=verdict.progress)
            self._jobs.set_status(job, verdict.status, verdict.reason)
        self._wind_up(job, Status.CANCELED, "The job has ended.")
        return done(effective=effective)

    def stop_tasks(self, job: Job, command: commands.Stop) -> Reply:
        return done(effective=self._tasks.stop_all(job, command.status, command.reason))

    def save_model(self, job: Job, command: commands.SaveModel) -> Reply:
        steps = self._jobs.plan(job).spec.steps
        fitted = [step for step in command.fitted if step in steps]
        return done(effective=bool(fitted) and job.started_ms is not None and self._models.save(job, fitted))

    def clean(self, job: Job, command: commands.Clean) -> Reply:
        return done(effective=self._tasks.remove_leftovers(job))

    def hear(self, job: Job) -> None:
        """The initiator has just been heard from."""
        now_ms = self._store.now_ms()
        if job.ended_ms is None and not self._leads(job) and abs(now_ms - job.heard_ms) >= HEARD_PRECISION_MS:
            self._jobs.change(job, heard_ms=now_ms)
            self._jobs.wake_at(job, now_ms + 2 * self._rules.heartbeat_ms)

    def on_reply(self, job: Job, command: Command, reply: Reply) -> None:
        if command.run != job.run or self._leads(job) or job.verdict:
            return
        self.hear(job)
        if not reply.ok:
            text = sentence(
                f"Party {job.initiator}, the initiator, no longer answers for the job: {reply.retmsg}"
            )
            if job.ended_ms is None:
                self._withdraw(
                    job, Consent.REFUSED, Status.FAILED, Reason(text=text, party_id=job.initiator), []
                )
        elif reply.data is not None:
            try:
                verdict = parse(Verdict, reply.data)
            except Invalid:
                return
            if verdict.run == job.run and verdict.status.ended and verdict.status is not Status.PASS:
                self.set_status(job, verdict)

    def link_changed(self, job: Job, problem: str | None) -> None:
        if job.ended_ms is None:
            self._jobs.change(job, cut_off=problem)
            self.tick(job)

    def leave_line(self, initiator: str) -> None:
        """An offer of cores to a party that cannot be reached would only keep them from others."""
        for job in self._cores.in_line(initiator):
            self._lapse(job)

    def resume(self, job: Job) -> None:
        """While this party was down it could hear nothing, so the silence starts anew."""
        self._jobs.change(job, heard_ms=self._store.now_ms(), cut_off=None)
        self._jobs.wake_at(job, self._store.now_ms() + 2 * self._rules.heartbeat_ms)

    def tick(self, job: Job) -> None:
        """Acts on the initiator's silence: asks after the job, then frees its cores, then stops its tasks."""
        now_ms, rules = self._store.now_ms(), self._rules
        quiet_ms, patience_ms = now_ms - job.heard_ms, min(2 * rules.heartbeat_ms, rules.peer_timeout_ms // 2)
        busy = job.hold == Reservation.HELD or bool(self._tasks.live(job))
        polled = self._tasks.is_polled(job)
        if busy and quiet_ms >= rules.peer_timeout_ms and (job.cut_off is not None or polled):
            limit = format_duration(rules.peer_timeout_ms / 1000)
            text = f"party {self._store.party_id} had not heard from the initiator for {limit}, its `peer_timeout`"
            self._tasks.stop_all(job, Status.FAILED, text, lost=True)
            self._lapse(job)
        elif job.cut_off is not None and (job.started_ms is None or quiet_ms >= patience_ms):
            self._lapse(job)
        elif job.cut_off is None and quiet_ms >= (
            patience_ms if busy or job.started_ms else rules.peer_timeout_ms
        ):
            self.report(job, even_if_polled=True)
        watchful = busy or (job.started_ms is not None and job.cut_off is None)
        wake_ms = now_ms + (patience_ms if watchful else rules.peer_timeout_ms)
        deadline_ms = job.heard_ms + rules.peer_timeout_ms
        self._jobs.wake_at(job, deadline_ms if now_ms < deadline_ms < wake_ms else wake_ms)

    def _lapse(self, job: Job) -> None:
        if job.hold != Reservation.NONE:
            self._cores.release(job)
            self.report(job)
            self._tasks.launch_ready(job)
