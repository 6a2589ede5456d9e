"""Gathers a job's trace. Partners are asked for their timings only when someone here wants it."""

import logging
import time
from collections.abc import Sequence
from dataclasses import dataclass, field

from fedsched.core.errors import FedschedError, Invalid, NotFound, Unavailable
from fedsched.core.protocol import commands
from fedsched.core.protocol.encoding import Code, Reply, done, parse
from fedsched.core.spec.plan import Plan
from fedsched.core.tracing.assembly import assemble
from fedsched.core.tracing.model import Profile, Trace
from fedsched.core.tracing.profile import profile
from fedsched.core.tracing.timings import JOB_SPANS_MAX, MS, Timings
from fedsched.db.models import Job
from fedsched.operation.access.audit_reads import AuditReads
from fedsched.operation.attendance import absent_from
from fedsched.operation.job_saver import JobSaver
from fedsched.operation.store import Store
from fedsched.operation.tracing.stored import keep_trace, kept_trace, timings_of
from fedsched.scheduler.authority import job_for
from fedsched.scheduler.federated import FederatedScheduler
from fedsched.scheduler.sharing.tracker import Tracker

log = logging.getLogger(__name__)

JOBS_AT_ONCE_MAX = 100
PATIENCE_S = 3.0
PATIENCE_PER_JOB_S = 0.1


@dataclass
class _Gathered:
    """The timings of one job, by party, as they come in."""

    job: Job
    plan: Plan
    timings: dict[str, Timings] = field(default_factory=dict)
    guesses: dict[str, int] = field(default_factory=dict)
    missing: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Traces:
    """Makes traces, outside any transaction, and keeps those that are whole and final."""

    store: Store
    jobs: JobSaver
    federated: FederatedScheduler
    audit_reads: AuditReads
    tracker: Tracker

    def trace(self, reference: str) -> Trace:
        return Trace.model_validate_json(self.text(reference))

    def profile(self, reference: str) -> Profile:
        return profile(self.trace(reference))

    def text(self, reference: str) -> str:
        """The trace as JSON."""
        if isinstance(found := self.texts([reference])[0], FedschedError):
            raise found
        return found

    def texts(self, references: Sequence[str]) -> list[str | FedschedError]:
        """For each job its trace as JSON, or why there is none. Each partner gets one request for them all."""
        found: dict[str, str | FedschedError] = {}
        wanted: dict[str, _Gathered] = {}
        with self.store.db.read():
            for reference in references:
                try:
                    job = self.jobs.find(reference)
                except (NotFound, Invalid) as error:
                    found[reference] = error
                    continue
                if (kept := kept_trace(job)) is not None:
                    found[reference] = kept
                else:
                    wanted[reference] = _Gathered(job, self.jobs.plan(job))
        if wanted:
            found.update(self._gather(wanted))
        return [found[reference] for reference in references]

    def _gather(self, wanted: dict[str, _Gathered]) -> dict[str, str]:
        """Jobs that are too large for their share of the spans go one by one, so that only one is in memory."""
        most = JOB_SPANS_MAX // len(wanted)
        self._ask(list(wanted.values()), most)
        me = self.store.party_id
        with self.store.db.read():
            for each in wanted.values():
                job = self.jobs.get(each.job.job_id) or each.job
                each.timings[me] = timings_of(self.store, self.jobs, job)
                each.timings[me].cut_to(most)
        whole = {
            reference: each
            for reference, each in wanted.items()
            if len(wanted) == 1 or not any(timed.dropped for timed in each.timings.values())
        }
        texts = dict(zip(whole, self._finish(list(whole.values())), strict=True))
        for reference, each in wanted.items():
            if reference not in whole:
                texts |= self._gather({reference: _Gathered(each.job, each.plan)})
        return texts

    def _ask(self, wanted: list[_Gathered], most: int) -> None:
        me = self.store.party_id
        asked = [(party, each) for each in wanted for party in _timed_parties(each) if party != me]
        questions = [(party, _question(party, each, most)) for party, each in asked]
        before_ns = time.time_ns()
        answers = self.federated.ask(questions, timeout_s=PATIENCE_S + PATIENCE_PER_JOB_S * len(wanted))
        after_ns = time.time_ns()
        replies = {party: iter(each) for party, each in answers.replies.items()}
        for party, each in asked:
            if problem := _hear(each, party, me, next(replies[party]), most):
                each.missing[party] = problem
            elif not before_ns - MS <= (now_ns := each.timings[party].now_ns) <= after_ns + MS:
                each.guesses[party] = now_ns - (before_ns + after_ns) // 2

    def _finish(self, wanted: list[_Gathered]) -> list[str]:
        texts = [self._assemble(each).model_dump_json() for each in wanted]
        final = [
            (each.job, text)
            for each, text in zip(wanted, texts, strict=True)
            if each.job.verdict and not each.missing and all(timed.final for timed in each.timings.values())
        ]
        try:
            if final:
                with self.store.db.write():
                    for job, text in final:
                        if (present := self.jobs.get(job.job_id)) and not present.deleted:
                            keep_trace(job, text)
        except Unavailable as error:
            log.warning("A finished trace could not be kept: %s", error)
        return texts

    def _assemble(self, each: _Gathered) -> Trace:
        cut = {
            party: f"Party {party} has more spans than a trace holds, and {timed.dropped:,} are left out."
            for party, timed in each.timings.items()
            if timed.dropped
        }
        about = {
            **{
                name: getattr(each.job, name)
                for name in ("job_id", "name", "experiment", "status", "initiator")
            },
            "party_id": self.store.party_id,
            "steps": {step: each.plan.upstream[step] for step in each.plan.order},
            "missing": [{"party_id": party, "reason": why} for party, why in (each.missing | cut).items()],
        }
        return assemble(about, each.timings, each.guesses)

    def on_spans(self, sender: str, command: commands.GetSpans) -> Reply:
        with self.store.db.read():
            if (job := job_for(self.store, self.jobs, sender, command)) is None:
                return done(effective=False)
            self.tracker.check_shown(sender, job, "spans")
            timings = timings_of(self.store, self.jobs, job).shown(self.store.party_id, sender)
        self.audit_reads.note("spans.read", job.job_id, f"party:{sender}", run=job.run)
        timings.cut_to(min(command.most, JOB_SPANS_MAX))
        return done(timings)


def _timed_parties(each: _Gathered) -> list[str]:
    """A party that took part in no step has nothing to add, and may never answer."""
    idle = {absence.party_id for absence in absent_from(each.job) if not absence.steps}
    return [party for party in each.plan.members if party not in idle]


def _question(party: str, each: _Gathered, most: int) -> commands.GetSpans:
    job, role = each.job, each.plan.role_of(party)
    return commands.GetSpans(
        job_id=job.job_id, run=job.run, digest=job.digest, role=role, party_id=party, most=most
    )


def _hear(each: _Gathered, party: str, me: str, reply: Reply, most: int) -> str | None:
    """Takes in a party's timings, or says why there are none."""
    if reply.retcode == Code.NOT_EFFECTIVE:
        return f"Party {party} is at another run of the job."
    if not reply.ok:
        return reply.retmsg
    try:
        timings = parse(Timings, reply.data)
    except Invalid as error:
        return f"The timings of party {party} cannot be read. {error.message}"
    timings.confine(party, me, each.plan.seats)
    timings.cut_to(most)
    each.timings[party] = timings
    return None
