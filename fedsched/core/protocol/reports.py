"""What a member tells the initiator. A reply and a pushed report carry the very same thing.

Each is a snapshot that only moves forward, so it may arrive twice, late, or by both ways at once.
"""

from enum import StrEnum
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, Field

from fedsched.core.names import Id, Name
from fedsched.core.spec.faults import Fault
from fedsched.core.spec.graph import MAX_PARTIES
from fedsched.core.spec.quorum import Absence
from fedsched.core.status import Reason, Status, Text
from fedsched.core.tasks import Seat, TaskKey

Count = Annotated[int, Field(ge=0, lt=2**31)]
Millis = Annotated[int, Field(ge=0, lt=2**47)]
# By component, the start of its source's digest: enough to notice that two parties' copies differ.
DIGEST_LENGTH = 12
Digests = Annotated[dict[Name, Annotated[str, Field(max_length=DIGEST_LENGTH)]], Field(max_length=5000)]
CHECKPOINTS_REPORTED_MAX = 256
Absent = Annotated[list[Absence], Field(max_length=MAX_PARTIES)]
Parties = Annotated[list[Id], Field(max_length=MAX_PARTIES)]


def _bounded(faults: list[Fault]) -> list[Fault]:
    """The initiator stores what each member says, so none may say much."""
    return [
        fault
        if len(fault.model_dump_json()) <= 3000
        else Fault(message=fault.message[:1000], hint=fault.hint[:500])
        for fault in faults[:100]
    ]


SomeFaults = Annotated[list[Fault], AfterValidator(_bounded)]


class Consent(StrEnum):
    """A party's decision on one run of a job. It only moves down this list."""

    UNKNOWN = "unknown"
    HELD = "held"  # For a person's approval.
    ACCEPTED = "accepted"
    REFUSED = "refused"
    STOPPED = "stopped"

    @property
    def rank(self) -> int:
        return list(Consent).index(self)


class Reservation(StrEnum):
    """The state of a job's request for a party's cores. Within one turn it only moves down this list."""

    ASKED = "asked"  # Used by the initiator only, until the party answers; never sent.
    QUEUED = "queued"
    HELD = "held"
    NONE = "none"

    @property
    def rank(self) -> int:
        return list(Reservation).index(self)


# Why a step's result is out of date at a party.
Cause = Literal["table", "code", "terms", "output"]


class Findings(BaseModel):
    """What a party found when it checked its part of a job."""

    faults: list[Fault] = []
    notes: list[Fault] = []
    digests: Digests = {}
    needs_approval: bool = False
    # Answering `component/rerun/check`: the steps that this party cannot build on,
    gone: list[Name] = []
    tables_changed: bool = False  # and whether a table that any of its tasks read has been replaced.
    causes: dict[Name, Cause] = {}  # For those of `gone` that had been started.
    checkpoints: dict[Name, list[Count]] = {}  # By step, those that its tasks here can resume at.


class Redone(BaseModel):
    """The initiator's answer to a rerun: which steps are done again, and why."""

    notes: list[Annotated[str, Field(max_length=10_000)]] = Field(default=[], max_length=100)


class MemberState(BaseModel):
    """Where a job stands at one member."""

    run: Count
    consent: Consent
    reason: Reason | None = None  # For a refusal or a stop.
    faults: SomeFaults = []
    notes: SomeFaults = []
    digests: Digests = {}
    polled: bool = False
    turn: Count = 0  # Of the last `resource/apply` or `resource/return` that it has seen.
    hold: Reservation = Reservation.NONE
    cores: Count = 0
    free: Count = 0  # While queued: the cores that the job could have now,
    position: Count = 0  # and its place in the line, from 1.


class TaskFact(BaseModel):
    """The state of one task. It is an ending only once no process of the task is left."""

    step: Name
    version: Count
    role: Name
    party_id: Id
    status: Status
    reason: Text | None = None
    lost: bool = False  # It ended through no fault of its own.
    started_ms: Millis | None = None
    ended_ms: Millis | None = None
    saved_model: bool = False
    checkpoints: list[Count] = Field(default=[], max_length=CHECKPOINTS_REPORTED_MAX)

    @property
    def seat(self) -> Seat:
        return Seat(self.role, self.party_id)

    def key(self, job_id: str) -> TaskKey:
        return TaskKey(job_id, self.step, self.version, self.role, self.party_id)


class Reusable(BaseModel):
    """The steps that a party says yes to. It says nothing of why not."""

    steps: list[Name]


class Verdict(BaseModel):
    """The initiator's answer to a member that asks after a job: its ending, if it has one."""

    run: Count
    status: Status
    reason: Reason | None = None
    progress: int = Field(default=0, ge=0, le=100)
    absent: Absent = []
