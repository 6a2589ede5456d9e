"""Runs an ended job again, keeping the steps that need not be repeated."""

import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from fedsched.core.coordination.state import Opened, begin
from fedsched.core.errors import Conflict, FedschedError, Invalid, NotFound, suggest
from fedsched.core.jobfile.draft import Draft, located
from fedsched.core.protocol import commands
from fedsched.core.protocol.encoding import Code, Reply, done, parse
from fedsched.core.protocol.reports import Findings, Redone
from fedsched.core.spec.faults import refusal
from fedsched.core.spec.graph import check_graph
from fedsched.core.spec.overrides import change_submitted, move_timeouts
from fedsched.core.spec.packages import pin
from fedsched.core.spec.plan import Plan
from fedsched.core.spec.quorum import Absence
from fedsched.core.status import Status
from fedsched.core.terms import Options
from fedsched.db.models import Job
from fedsched.operation.access import audit
from fedsched.operation.access.agreements import Agreements, Basis, agreement_of
from fedsched.operation.job_saver import JobSaver
from fedsched.operation.store import Store
from fedsched.scheduler.authority import job_for, plan_for
from fedsched.scheduler.dispatch import Dispatcher
from fedsched.scheduler.federated import FederatedScheduler
from fedsched.scheduler.initiator.coordinator import Coordinator
from fedsched.scheduler.initiator.redo import absences, changed_parties, explain, resume_points
from fedsched.scheduler.member.consent import Consents
from fedsched.scheduler.member.preflight import Preflight
from fedsched.scheduler.tasks.reuse import Reuse
from fedsched.trust.policy import Agreement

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
    agreements: Agreements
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
        user: str = "",
        options: Options | None = None,
        without: Sequence[str] = (),
    ) -> tuple[Job, list[str]]:
        """At any member, which hears of the new run a moment later. Returns the job as it was, and what is redone."""
        me, options = self.store.party_id, options or Options()
        with self.store.db.read():
            job = self.jobs.find(reference)
            role = self.jobs.plan(job).role_of(me)
        wishes = {"from_step": from_step, "params": params, "assignments": assignments, "afresh": afresh}
        command = commands.RequestRerun(
            job_id=job.job_id,
            role=role,
            party_id=me,
            run=job.run,
            digest=job.digest,
            user=user,
            without=list(without),
            **wishes,
        )
        reply = (
            self._open_next(me, command, options)
            if self.jobs.leads(job)
            else self._ask(job, command, options)
        )
        if reply.retcode == Code.NOT_EFFECTIVE:
            raise Conflict(
                f"Job {job.job_id} has been run again meanwhile.", f"See `fedsched job get {job.job_id}`."
            )
        return job, parse(Redone, reply.data or {}).notes

    def _ask(self, job: Job, command: commands.RequestRerun, options: Options) -> Reply:
        """At a member. Asking for a run is this party's consent to it, so that is stored before the run can arrive."""
        plan = self._next_plan(job, command)
        with self.store.db.write():
            present = self.jobs.find(job.job_id)
            # A run that is still going here stands on the approval that this would replace.
            if present.ended_ms is not None and present.run == job.run and self._was_agreed(present):
                basis = self._own_basis(present, plan, options)._replace(author=job.initiator)
                if faults := self.agreements.faults(plan, basis):
                    raise refusal(located(Draft(plan.spec), faults))
                if basis.earlier is None:  # If a retry turns out to be more than that, it is held.
                    self.agreements.approve(present, plan, job.run + 1, options)
        try:
            # The initiator asks the others in turn.
            answers = self.federated.ask([(job.initiator, command)], 2 * self.store.settings.request_timeout)
            answers.require(FedschedError, "Only the initiator can run the job again. ")
        except FedschedError:
            self._withdraw(job)
            raise
        (reply,) = answers.replies[job.initiator]
        if reply.retcode == Code.NOT_EFFECTIVE:
            self._withdraw(job)
        if reply.retcode == Code.DONE:
            audit.record(
                self.store,
                "job.rerun",
                job.job_id,
                run=job.run + 1,
                **options.model_dump(exclude_defaults=True),
            )
        return reply

    def _withdraw(self, job: Job) -> None:
        """Takes back the consent to a run that was asked for in vain. `job` is as it was before that."""
        with self.store.db.write():
            present = self.jobs.find(job.job_id)
            if present.run == job.run and present.approval and present.approval["run"] > job.run:
                self.jobs.change(present, approval=job.approval)

    def _own_basis(self, job: Job, plan: Plan, options: Options) -> Basis:
        """For a run that a user here asks for. Only a retry keeps the options that the last run was given."""
        earlier = self.agreements.next_basis(job, plan, retry=not options.given and self._may_retry(job))
        return Basis(self.store.party_id, (earlier.earlier and earlier.approval) or options, earlier.earlier)

    def _was_agreed(self, job: Job) -> bool:
        """Whether this party wrote or accepted the job's present spec. If not, asking for a rerun is no consent."""
        return job.agreement is not None or self.agreements.basis(job).author == self.store.party_id

    def _may_retry(self, job: Job) -> bool:
        return job.status in (Status.FAILED, Status.TIMEOUT) and not self.reuse.tables_changed(job)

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
            return self._open_next(sender, command, None)
        finally:
            turns.release()

    def _next_plan(self, job: Job, command: commands.RequestRerun) -> Plan:
        with self.store.db.read():
            before = self.jobs.plan(job)
        if command.from_step is not None and command.from_step not in before.order:
            raise Invalid(
                f"Job {job.job_id} has no step {command.from_step!r}.",
                suggest(command.from_step, before.order, "steps"),
            )
        changes = command.params, command.assignments
        spec = change_submitted(before.spec, *changes)
        spec = move_timeouts(spec, *changes, lambda: self.preflight.refresh().components)
        spec = pin(spec, self.preflight.refresh())
        if job.initiator in command.without:
            raise Invalid(
                f"The job cannot run without party {job.initiator}, its initiator.",
                "Submit it at another party.",
            )
        # A prediction stays without those that hold no share of its model.
        without = {*command.without, *(spec.without if spec.model else ())}
        spec = spec.model_copy(update={"without": sorted(without)})
        if faults := check_graph(spec):
            raise refusal(located(Draft(spec), faults))
        return self.jobs.parse(spec.text())

    def _open_next(self, sender: str, command: commands.RequestRerun, options: Options | None) -> Reply:
        """At the initiator. `options` are given if its own user asks; a member's run needs its consent."""
        store, jobs = self.store, self.jobs
        with store.db.read():
            if (job := job_for(store, jobs, sender, command)) is None:
                return done(effective=False)
        if job.ended_ms is None:
            raise Conflict(
                f"Job {job.job_id} is still {job.status}.",
                f"Wait for it, or run `fedsched job stop {job.job_id}`.",
            )
        plan = self._next_plan(job, command)
        others = [party for party in plan.members if party not in (store.party_id, *plan.spec.without)]
        self.preflight.refresh()
        with store.db.read():
            retry = plan.digest == job.digest and self._may_retry(job)
        answers = self.federated.ask_members(
            job.job_id, job.run + 1, plan, commands.CheckRerun, others, retry=retry
        )
        heard = answers.findings()
        faulty = [party for party, each in heard.items() if each.faults]
        spared = [] if plan.spec.short_roles(faulty) else faulty
        present = {party: each for party, each in heard.items() if party not in spared}
        theirs = present.values()
        with store.db.read():
            here = self._review(job, plan, self._basis(job, plan, sender, options, retry))
            found = {**present, store.party_id: here}
            finished, missed = self._attempted(job, plan)
            afresh = dict.fromkeys(
                plan.order if command.afresh else [command.from_step or ""], "that was asked for"
            )
            afresh |= dict.fromkeys(plan.changed_since(jobs.plan(job)), "its parameters have changed")
            afresh |= changed_parties(
                plan, [*spared, *plan.spec.without], missed, store.catalog.pinned(plan.spec.packages)
            )
            chosen = {*afresh, *(step for each in found.values() for step in each.gone)}
            redo = plan.with_downstream(step for step in plan.order if step in chosen or step not in finished)
            retry = retry and redo.isdisjoint(finished) and not any(each.tables_changed for each in theirs)
            basis = self._basis(job, plan, sender, options, retry)
            asked_here = options is not None and self._was_agreed(job)
        own = self.preflight.examine(plan, sender, basis, asked_here)
        if faults := [fault for each in (own, *theirs) for fault in each.faults]:
            raise refusal(located(Draft(plan.spec), faults))
        if not redo and job.status == Status.SUCCESS:
            raise Conflict(
                f"Job {job.job_id} has succeeded, and nothing in it has changed.",
                "Name a step with --from.",
                code="unchanged",
            )
        redo = redo or {plan.order[-1]}  # It was stopped just as its last step finished.
        opened = Opened(command.user, tuple(step for step in plan.order if step in redo), sender, retry)
        resume = resume_points(plan, redo, afresh, found)
        absent = absences(plan, heard, set(plan.order) - redo, missed)
        with self.dispatcher.write():
            if (job := job_for(store, jobs, sender, command)) is None:
                return done(effective=False)
            self._open(job, plan, opened, own, basis, resume, absent)
            details = (
                options.model_dump(exclude_defaults=True) if options is not None else {"user": command.user}
            )
            actor = None if options is not None else f"party:{sender}"
            audit.record(
                store, "job.rerun", job.job_id, actor, run=job.run, digest=job.digest, retry=retry, **details
            )
        notes = [
            f"The job goes on without party {a.party_id}. {a.reason}" for a in absent if a.party_id in spared
        ]
        return done(Redone(notes=[*notes[:50], *explain(plan, redo, afresh, resume, found)]))

    def _basis(self, job: Job, plan: Plan, sender: str, options: Options | None, retry: bool) -> Basis:
        if options is not None and not self._was_agreed(job):
            return Basis(self.agreements.basis(job).author)
        if options is not None:
            return self._own_basis(job, plan, options) if retry else Basis(sender, options)
        author = self.agreements.basis(job).author if plan.digest == job.digest else sender
        return self.agreements.next_basis(job, plan, retry)._replace(author=author)

    def _attempted(self, job: Job, plan: Plan) -> tuple[set[str], dict[str, list[str]]]:
        """The finished steps; and for each started one, the parties that its last version ran without."""
        latest = self.jobs.latest_tasks(job)
        good = {place for place, task in latest.items() if Status(task.status).good}
        missed = {task.step: task.absent or [] for task in sorted(latest.values(), key=lambda t: t.version)}
        finished = {
            step
            for step, absent in missed.items()
            if all((step, seat) in good or seat.party_id in absent for seat in plan.seats[step])
        }
        return finished, missed

    def _review(self, job: Job, plan: Plan, basis: Basis) -> Findings:
        """If the run will be held, its terms are not known yet: it is taken to have the last run's."""
        if not isinstance(agreement := self.agreements.weigh(plan, basis), Agreement):
            widest = self.agreements.weigh(plan, basis._replace(approval=Options(allow=["rows"])))
            agreement = agreement_of(job) or Agreement()
            agreement.columns = widest.columns if isinstance(widest, Agreement) else {}
        return self.reuse.review(job, agreement)

    def _open(
        self,
        job: Job,
        plan: Plan,
        opened: Opened,
        own: Findings,
        basis: Basis,
        resume: Mapping[str, int],
        absent: Sequence[Absence],
    ) -> None:
        jobs = self.jobs
        versions = {
            task.step: task.version + 1
            for task in sorted(jobs.tasks(job), key=lambda t: t.version)
            if task.step in opened.redo
        }
        kept, fitted = set(plan.order) - set(opened.redo), self.coordinator.state(job).fitted
        jobs.open(job.job_id, plan, job.run + 1, job.initiator, job.user, set(opened.redo))
        jobs.change(job, requester={"party_id": opened.asked_by, "user": opened.user, "author": basis.author})
        self.consents.decide(job, own, basis)
        state = begin(
            plan, job.initiator, self.store.now_ms(), job.run, kept, versions, fitted, resume, absent
        )
        self.coordinator.begin(job, state, opened)

    def basis_at_member(
        self, sender: str, command: commands.CheckRerun | commands.UpdateParameters, plan: Plan
    ) -> Basis:
        """Inside a transaction. The initiator's word that a run is a retry is not enough for this party's tables."""
        job = self.jobs.get(command.job_id)
        if job is None or job.initiator != sender or job.deleted or command.run != job.run + 1:
            return Basis(sender)
        overtaken = isinstance(command, commands.UpdateParameters) and command.asked_by != self.store.party_id
        if overtaken and job.approval and job.approval["run"] == command.run:
            return Basis(sender)  # Consent given by asking for a run is not for another party's request.
        return self.agreements.next_basis(job, plan, command.retry and not self.reuse.tables_changed(job))

    def on_check(self, sender: str, command: commands.CheckRerun) -> Reply:
        plan = plan_for(self.store, self.jobs, sender, command)
        self.preflight.refresh()
        with self.store.db.read():
            job, basis = self.jobs.get(command.job_id), self.basis_at_member(sender, command, plan)
            if job is None or job.initiator != sender:
                steps = dict.fromkeys(step for step, _ in plan.work_at(self.store.party_id))
                found, changed = Findings(gone=list(steps)), True
            elif job.deleted:
                raise NotFound(f"Party {self.store.party_id} has deleted the job.", "Submit it as a new job.")
            else:
                found, changed = self._review(job, plan, basis), self.reuse.tables_changed(job)
        findings = self.preflight.examine(plan, sender, basis)
        past = found.model_dump(include={"gone", "causes", "checkpoints"})
        return done(findings.model_copy(update={**past, "tables_changed": changed}))
