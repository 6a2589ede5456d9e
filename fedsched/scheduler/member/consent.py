"""Records this party's consent to a run of a job: held for approval, accepted, refused or withdrawn."""

from collections.abc import Sequence
from dataclasses import dataclass

from fedsched.core.protocol.reports import Consent, Findings
from fedsched.core.spec.faults import Fault
from fedsched.core.status import Reason, Status
from fedsched.db.models import Job
from fedsched.operation import webhooks
from fedsched.operation.access import audit, sweeps
from fedsched.operation.access.agreements import Agreements, Basis
from fedsched.operation.job_saver import JobSaver
from fedsched.operation.store import Store
from fedsched.scheduler.effects import WindUp, emit
from fedsched.scheduler.member.reports import Reports


@dataclass(frozen=True)
class Consents:
    """Changes a job's consent, inside `Dispatcher.write`."""

    store: Store
    jobs: JobSaver
    agreements: Agreements
    reports: Reports

    def decide(self, job: Job, findings: Findings, basis: Basis) -> None:
        """`findings` are those of examining the run on that basis."""
        if basis.approval is not None:
            self.agreements.approve(job, self.jobs.plan(job), job.run, basis.approval)
        elif job.approval is not None:
            self.jobs.change(job, approval=None)
        if faults := sweeps.faults(self.agreements, job) or findings.faults:
            self.refuse(job, faults)
            return
        # A grant may have gone, or had its last run, since the job was examined.
        held = findings.needs_approval or not sweeps.accept(self.agreements, job, basis)
        if held and job.consent != Consent.HELD:
            webhooks.notify(self.store, "job.needs_approval", job)
        remarks = findings.model_dump(include={"notes", "digests"}, exclude_defaults=True)
        self.jobs.change(job, consent=Consent.HELD if held else Consent.ACCEPTED, findings=remarks or None)

    def refuse(self, job: Job, faults: list[Fault]) -> None:
        me = self.store.party_id
        text = " ".join([f"Party {me} refused the job.", *(fault.message for fault in faults)])
        step = next((f.path[1] for f in faults if len(f.path) > 1 and f.path[0] == "steps"), None)
        reason = Reason(text=text, remedy=faults[0].hint, party_id=me, step=step and str(step))
        audit.record(self.store, "job.refuse", job.job_id, "(server)", reason=reason.text)
        self.withdraw(job, Status.FAILED, reason, faults)

    def stop(self, job: Job, reason: Reason, status: Status) -> None:
        """Takes effect here at once, whether or not the initiator can be reached."""
        self.withdraw(job, status, reason)
        self.reports.send_stop(job, status, reason)

    def withdraw(self, job: Job, status: Status, reason: Reason, faults: Sequence[Fault] = ()) -> None:
        findings = {
            "reason": reason.model_dump(),
            "faults": [fault.model_dump(exclude_defaults=True) for fault in faults],
        }
        consent = Consent.STOPPED if status is Status.CANCELED else Consent.REFUSED
        self.jobs.change(job, consent=consent, findings=findings)
        if not self.jobs.leads(job):
            self.jobs.set_status(job, status, reason)
        # After whatever the caller tells the initiator, so that it hears of the cause before the stopped tasks.
        emit(self.store, WindUp(job, reason.text))
