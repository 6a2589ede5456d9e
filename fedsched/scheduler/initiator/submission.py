"""Checking a new job at every party, and opening it."""

import hashlib
import threading
from collections.abc import Iterator
from typing import NamedTuple

from fedsched.core.coordination.state import Opened, begin
from fedsched.core.errors import Conflict, suggest
from fedsched.core.jobfile.draft import Draft, located
from fedsched.core.names import job_id_for
from fedsched.core.protocol import commands
from fedsched.core.protocol.encoding import Code, Reply, done, parse
from fedsched.core.protocol.reports import Consent, Findings
from fedsched.core.spec.faults import Fault, refusal
from fedsched.core.spec.graph import check_graph
from fedsched.core.spec.plan import Plan
from fedsched.core.spec.preflight import differing_sources, fill_roles, sound_part
from fedsched.core.spec.spec import JobSpec
from fedsched.db.models import Job
from fedsched.operation.access import audit
from fedsched.operation.access.peers import Peers
from fedsched.operation.job_saver import JobSaver
from fedsched.operation.store import Store
from fedsched.operation.views.jobs import JobViews
from fedsched.scheduler.delivery import Delivery
from fedsched.scheduler.federated import Answers, FederatedScheduler
from fedsched.scheduler.initiator.coordinator import Coordinator
from fedsched.scheduler.member.handlers import Membership
from fedsched.scheduler.member.preflight import Examiner
from fedsched.transport.interface import LinkError, timed_out

# How long `submit` waits for a party that neither answers nor refuses the connection.
ANSWER_WAIT_S = 3.0
# A party that is only busy gets that many such waits, from a few submits at once: each holds a thread.
ANSWER_WAITS_MAX = 10
PATIENT_SUBMITS_MAX = 8


def findings_of(answers: Answers) -> dict[str, Findings]:
    """A party that gives no findings is itself the fault."""
    found = {}
    for party, (reply,) in answers.replies.items():
        if reply.ok:
            findings = parse(Findings, reply.data or {})
        else:
            hint = reply.data if reply.retcode == Code.UNREACHABLE and isinstance(reply.data, str) else ""
            findings = Findings(faults=[Fault(message=reply.retmsg, hint=hint)])
        findings.faults = [fault.model_copy(update={"party_id": party}) for fault in findings.faults]
        if findings.needs_approval:
            findings.notes.append(
                Fault(message=f"Party {party} would hold the job for approval; until then it checks little.")
            )
        found[party] = findings
    return found


class Idempotency(NamedTuple):
    """Digests of a user's key, and of the request as it was written: `last` may mean another job on a retry."""

    key: str
    request: str

    @classmethod
    def of(cls, user: str, key: str, request: str) -> "Idempotency":
        return cls(
            *(
                hashlib.sha256(text.encode(errors="replace")).hexdigest()
                for text in (f"{user}\n{key}", request)
            )
        )


class Submission:
    def __init__(
        self,
        store: Store,
        jobs: JobSaver,
        views: JobViews,
        peers: Peers,
        examiner: Examiner,
        federated: FederatedScheduler,
        coordinator: Coordinator,
        membership: Membership,
        delivery: Delivery,
    ) -> None:
        self._store = store
        self._jobs = jobs
        self._views = views
        self._peers = peers
        self._examiner = examiner
        self._federated = federated
        self._coordinator = coordinator
        self._membership = membership
        self._delivery = delivery
        self._patient = threading.Semaphore(PATIENT_SUBMITS_MAX)

    def on_validate(self, sender: str, command: commands.Validate) -> Reply:
        return done(self._examiner.examine(self._examiner.read_spec(sender, command), sender, approved=False))

    def validate(self, draft: Draft) -> list[str]:
        """Asks every party, and creates nothing. Returns the notes, or raises with every fault."""
        plan, own = self._examine_here(draft)
        return self._conclude(draft, self._with(own, self._examine_elsewhere(plan)))

    def made_before(self, once: Idempotency | None) -> str | None:
        with self._store.db.read():
            for earlier in self._jobs.select(Job.idempotency_key == once.key) if once else ():
                if once and earlier.request_digest != once.request:
                    raise Conflict(
                        f"That idempotency key made job {earlier.job_id}, which is another job.",
                        "Use a new key.",
                    )
                return earlier.job_id
        return None

    def submit(self, draft: Draft, user: str, once: Idempotency | None = None) -> tuple[str, list[str]]:
        """Returns the job's id and the notes, once every party that can be reached has answered."""
        job_id, own = self.open(draft, user, once)
        self._await_answers(job_id)
        with self._store.db.read():
            members = self._coordinator.state(self._jobs.find(job_id)).members.items()
        others = {
            party: Findings(faults=m.faults if m.turn == 0 else [], notes=m.notes, digests=m.digests)
            for party, m in members
        }
        return job_id, self._conclude(draft, self._with(own, others))

    def open(self, draft: Draft, user: str, once: Idempotency | None = None) -> tuple[str, Findings]:
        """Commits the job with its `create` commands. Raises, and creates nothing, for a fault found here."""
        store, jobs = self._store, self._jobs
        plan, own = self._examine_here(draft)
        if own.faults:
            self._conclude(draft, self._with(own, self._examine_elsewhere(plan, reachable_only=True)))
        with store.db.write():
            if earlier := self.made_before(once):
                return earlier, own
            job = jobs.open(job_id_for(store.party_id, store.new_id()), plan, 0, store.party_id, user)
            self._membership.approve(job)
            if once:
                jobs.change(job, idempotency_key=once.key, request_digest=once.request)
            audit.record(
                store, "job.submit", job.job_id, name=job.name, digest=job.digest, parties=job.parties
            )
            self._membership.decide(job, Findings())
            self._coordinator.begin(job, begin(plan, store.party_id, store.now_ms()), Opened(user))
        return job.job_id, own

    def _await_answers(self, job_id: str) -> None:
        """A party that is working through earlier commands is waited for longer than one that says nothing."""
        if self._await_once(job_id) or not self._patient.acquire(blocking=False):
            return
        try:
            any(self._await_once(job_id) for _ in range(ANSWER_WAITS_MAX - 1))
        finally:
            self._patient.release()

    def _await_once(self, job_id: str) -> bool:
        answered = {party: link.answered for party, link in list(self._delivery.links.items())}
        if self._views.wait(job_id, lambda job: not self._silent(job), ANSWER_WAIT_S):
            return True
        with self._store.db.write():
            for peer in filter(None, map(self._peers.get, self._silent(self._jobs.find(job_id)))):
                if self._delivery.link(peer.party_id).answered == answered.get(peer.party_id, 0):
                    overdue = LinkError(timed_out(peer.address, ANSWER_WAIT_S), "It is asked again.")
                    self._delivery.stall(peer.party_id, overdue, job_id)
        return False

    def _silent(self, job: Job) -> list[str]:
        members = self._coordinator.state(job).members.items()
        unheard = [party for party, m in members if m.consent is Consent.UNKNOWN and m.down_since_ms is None]
        return unheard if job.ended_ms is None else []

    def _examine_here(self, draft: Draft) -> tuple[Plan, Findings]:
        me = self._store.party_id
        catalog = self._examiner.refresh()
        spec, faults = fill_roles(draft.spec, me, catalog.components, draft.component_name)
        if catalog.broken and any(fault.code == "component" for fault in faults):
            faults += [
                Fault(message=f"Party {me} could not load {file}: {why}")
                for file, why in catalog.broken.items()
            ]
        faults = [*draft.faults, *faults]
        blocking = check_graph(spec)
        if me not in spec.members():
            hint = f"Add it to the job, or submit at one of: {', '.join(spec.members())}."
            blocking.append(
                Fault(
                    message=f"This is party {me}, which takes no part in the job.",
                    hint=hint,
                    path=("parties",),
                )
            )
        elif draft.initiator not in (None, me):
            message = f"The job's initiator is party {draft.initiator}, and this is party {me}."
            faults.append(
                Fault(message=message, hint=f"Submit it at party {draft.initiator}.", path=("initiator",))
            )
        if blocking:
            raise refusal(located(draft, [*faults, *blocking, *self._other_faults(spec, blocking)]))
        plan = self._jobs.parse(spec.text())
        findings = self._examiner.examine(plan, me, approved=True)
        return plan, findings.model_copy(
            update={"faults": [*faults, *self._unpaired(spec), *findings.faults]}
        )

    def _other_faults(self, spec: JobSpec, blocking: list[Fault]) -> list[Fault]:
        """A broken link between steps must not hide what else is wrong, here or at other parties."""
        if (rest := sound_part(spec, blocking)) is None:
            return []
        plan = self._jobs.parse(rest.text())
        own = self._examiner.examine(plan, self._store.party_id, approved=True)
        found = [
            f
            for each in (own, *self._examine_elsewhere(plan, reachable_only=True).values())
            for f in each.faults
        ]
        cut = {
            ("steps", name, "inputs") for name, s in rest.steps.items() if s.inputs != spec.steps[name].inputs
        }
        return [*self._unpaired(spec), *(fault for fault in found if fault.path not in cut)]

    def _unpaired(self, spec: JobSpec) -> Iterator[Fault]:
        me = self._store.party_id
        for role, parties in spec.parties.items():
            for party in parties:
                if party != me and self._peers.get(party) is None:
                    known = suggest(party, [peer.party_id for peer in self._peers.all()], "paired parties")
                    yield Fault(
                        message=f"Party {me} has no entry for party {party}.",
                        hint=f"{known} Party {me} can add its card with `fedsched peer add`.",
                        party_id=me,
                        path=("parties", role),
                    )

    def _examine_elsewhere(self, plan: Plan, reachable_only: bool = False) -> dict[str, Findings]:
        others = [party for party in plan.members if party != self._store.party_id and self._peers.get(party)]
        timeout_s = ANSWER_WAIT_S if reachable_only else None
        answers = self._federated.ask_members(
            "validate", 0, plan, commands.Validate, others, timeout_s, spec=plan.text
        )
        return {
            party: findings
            for party, findings in findings_of(answers).items()
            if not (reachable_only and answers.replies[party][0].retcode == Code.UNREACHABLE)
        }

    def _with(self, own: Findings, others: dict[str, Findings]) -> list[Findings]:
        """This party's findings first, and last what only all of them together show."""
        me = self._store.party_id
        found = {me: own, **{party: findings for party, findings in others.items() if party != me}}
        return [
            *found.values(),
            Findings(notes=list(differing_sources({party: each.digests for party, each in found.items()}))),
        ]

    def _conclude(self, draft: Draft, findings: list[Findings]) -> list[str]:
        if faults := [fault for each in findings for fault in each.faults]:
            raise refusal(located(draft, faults))
        return [
            str(note)
            for note in located(draft, [*draft.notes, *(note for each in findings for note in each.notes)])
        ]
