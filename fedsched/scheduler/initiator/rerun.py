"""Runs an ended job again, keeping the steps that need not be repeated."""

import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from fedsched.core.coordination.state import Opened, begin
from fedsched.core.errors import Conflict, FedschedError, Forbidden, Invalid, NotFound, suggest
from fedsched.core.jobfile.draft import Draft, located
from fedsched.core.protocol import commands
from fedsched.core.protocol.encoding import Code, Reply, done
from fedsched.core.protocol.reports import Findings
from fedsched.core.spec.faults import refusal
from fedsched.core.spec.graph import check_graph
from fedsched.core.spec.overrides import apply_overrides
from fedsched.core.spec.plan import Plan
from fedsched.core.status import Status
from fedsched.db.models import Job
from fedsched.operation.access import audit
from fedsched.operation.job_saver import JobSaver
from fedsched.operation.store import Store
from fedsched.scheduler.authority import job_for, plan_for
from fedsched.scheduler.dispatch import Dispatcher
from fedsched.scheduler.federated import FederatedScheduler
from fedsched.scheduler.initiator.coordinator import Coordinator
from fedsched.scheduler.member.consent import Consents
from fedsched.scheduler.member.preflight import Preflight
from fedsched.scheduler.tasks.reuse import Reuse

# For reruns that a partner asks for.
AT_ONCE_MAX = 8
RUNS_ASKED_MAX = 100


@dataclass(frozen=True)
class Reruns:
    """Checks the new run at every party before anything changes, so a refused rerun loses nothing."""

    store: Store
    jobs: JobSaver
    dispatcher: Dispatcher
    preflight: Preflight
    federated: FederatedScheduler
    coordinator: Coordinator
    consents: Consents
    reuse: Reuse
    _under_way: dict[str, threading.Semaphore] = field(default_factory=dict)

    def rerun(
        self,
        reference: str,
        from_step: str | None,
        params: Mapping[str, Any],
        assignments: Sequence[str],
        afresh: bool = False,
    ) -> Job:
        """At any member. Returns the job as it was; a member hears of the new run a moment later."""
        me = self.store.party_id
        with self.store.db.read():
            job = self.jobs.find(reference)
            role = self.jobs.plan(job).role_of(me)
        wishes = {"from_step": from_step, "params": params, "assignments": assignments, "afresh": afresh}
        command = commands.RequestRerun(
            job_id=job.job_id, role=role, party_id=me, run=job.run, digest=job.digest, **wishes
        )
        if job.initiator == me:
            reply = self._rerun_here(me, command)
        else:
            patience_s = 2 * self.store.settings.request_timeout  # The initiator asks the others in turn.
            answers = self.federated.ask([(job.initiator, command)], patience_s)
            answers.require(FedschedError, "Only the initiator can run the job again. ")
            (reply,) = answers.replies[job.initiator]
        if reply.retcode == Code.NOT_EFFECTIVE:
            raise Conflict(
                f"Job {job.job_id} has been run again meanwhile.", f"See `fedsched job get {job.job_id}`."
            )
        if job.initiator != me:
            audit.record(self.store, "job.rerun", job.job_id, run=job.run + 1)
        return job

    def on_request(self, sender: str, command: commands.RequestRerun) -> Reply:
        """A rerun holds its thread while the members are asked, so a partner may have only a few under way."""
        if command.run >= RUNS_ASKED_MAX:
            raise Conflict(
                f"Job {command.job_id} has been run {RUNS_ASKED_MAX} times.", "Submit it as a new job."
            )
        turns = self._under_way.setdefault(sender, threading.Semaphore(AT_ONCE_MAX))
        if not turns.acquire(blocking=False):
            raise Conflict(
                f"Party {sender} has {AT_ONCE_MAX} reruns being checked already.", "Try again in a moment."
            )
        try:
            return self._rerun_here(sender, command)
        finally:
            turns.release()

    def _rerun_here(self, sender: str, command: commands.RequestRerun) -> Reply:
        store, jobs = self.store, self.jobs
        with store.db.read():
            if (job := job_for(store, jobs, sender, command)) is None:
                return done(effective=False)
            before = jobs.plan(job)
        if job.ended_ms is None:
            raise Conflict(
                f"Job {job.job_id} is still {job.status}.",
                f"Wait for it, or run `fedsched job stop {job.job_id}`.",
            )
        if command.from_step is not None and command.from_step not in before.order:
            raise Invalid(
                f"Job {job.job_id} has no step {command.from_step!r}.",
                suggest(command.from_step, before.order, "steps"),
            )
        spec = apply_overrides(before.spec, command.params, command.assignments)
        if faults := check_graph(spec):
            raise refusal(located(Draft(spec), faults))
        plan = jobs.parse(spec.text())
        # A member's changes need this party's consent like anyone's; its own users' do not.
        approved = sender == store.party_id or job.approved == plan.digest
        own = self.preflight.examine(plan, sender, approved)
        if own.needs_approval:
            me = store.party_id
            raise Forbidden(
                f"No grant at party {me} covers the job with these changes.",
                f"Ask party {me} to run it again itself, or for a grant.",
            )
        others = [party for party in plan.members if party != store.party_id]
        answers = self.federated.ask_members(job.job_id, job.run + 1, plan, commands.CheckRerun, others)
        findings = [own, *answers.findings().values()]
        if faults := [fault for each in findings for fault in each.faults]:
            raise refusal(located(Draft(spec), faults))
        chosen = (
            {step for each in findings for step in each.gone}
            | plan.changed_since(before)
            | set(plan.order if command.afresh else [command.from_step or ""])
        )
        with self.dispatcher.write():
            if (job := job_for(store, jobs, sender, command)) is None:
                return done(effective=False)
            self._open(job, plan, chosen, own, approved)
            actor = None if sender == store.party_id else f"party:{sender}"
            audit.record(store, "job.rerun", job.job_id, actor, run=job.run, digest=job.digest)
        return done()

    def _open(self, job: Job, plan: Plan, chosen: set[str], own: Findings, approved: bool) -> None:
        jobs, latest = self.jobs, self.jobs.latest_tasks(job)

        def finished(step: str) -> bool:
            tasks = [latest.get((step, seat)) for seat in plan.seats[step]]
            return all(task is not None and Status(task.status).good for task in tasks)

        gone = chosen.union(self.reuse.gone(job))
        redo = plan.with_downstream(step for step in plan.order if step in gone or not finished(step))
        if not redo and job.status == Status.SUCCESS:
            raise Conflict(
                f"Job {job.job_id} has succeeded, and nothing in it has changed.",
                "Name a step with --from.",
                code="unchanged",
            )
        redo = redo or {plan.order[-1]}  # It was stopped just as its last step finished.
        versions = {
            task.step: task.version + 1
            for task in sorted(jobs.tasks(job), key=lambda t: t.version)
            if task.step in redo
        }
        kept = set(plan.order) - redo
        fitted = self.coordinator.state(job).fitted
        jobs.open(job.job_id, plan, job.run + 1, job.initiator, job.user, redo)
        if approved:
            self.consents.approve(job)
        self.consents.decide(job, own)
        state = begin(plan, job.initiator, self.store.now_ms(), job.run, kept, versions, fitted)
        self.coordinator.begin(
            job, state, Opened(job.user, tuple(step for step in plan.order if step in redo))
        )

    def on_check(self, sender: str, command: commands.CheckRerun) -> Reply:
        plan = plan_for(self.store, self.jobs, sender, command)
        with self.store.db.read():
            job = self.jobs.get(command.job_id)
            if job is None or job.initiator != sender:
                approved, gone = (
                    False,
                    list(dict.fromkeys(step for step, _ in plan.work_at(self.store.party_id))),
                )
            elif job.deleted:
                raise NotFound(f"Party {self.store.party_id} has deleted the job.", "Submit it as a new job.")
            else:
                approved, gone = job.approved == plan.digest, self.reuse.gone(job)
        findings = self.preflight.examine(plan, sender, approved)
        findings.gone = gone
        return done(findings)
