"""The commands between parties. Fields that a route names travel in the path, the others in the body."""

from typing import Annotated, ClassVar, Literal

from pydantic import AfterValidator, BaseModel, Field, JsonValue

from fedsched.core.names import Id, Name
from fedsched.core.protocol.reports import Count, MemberState, TaskFact
from fedsched.core.status import Reason, Status, Text
from fedsched.core.tasks import Seat, TaskKey

_JOB = "/{job_id}/{role}/{party_id}"
_TASK = "/{job_id}/{step}/{task}/{version}/{role}/{party_id}"
_STEP = "/{job_id}/{step}/{role}/{party_id}"

UserName = Annotated[str, Field(max_length=200)]


def _ending(status: Status) -> Status:
    if not status.ended or status is Status.PASS:
        raise ValueError("must be success, failed, canceled or timeout")
    return status


def _stop(status: Status) -> Status:
    if not status.ended or status.good:
        raise ValueError("must be failed, canceled or timeout")
    return status


Ending = Annotated[Status, AfterValidator(_ending)]
StopStatus = Annotated[Status, AfterValidator(_stop)]


class Command(BaseModel):
    """`role` and `party_id` name the receiver, except under /initiator, where they name the sender."""

    route: ClassVar[str]

    job_id: Name
    role: Name
    party_id: Id
    run: Count
    digest: str = Field(max_length=64)


class TaskCommand(Command):
    step: Name
    version: Count

    @property
    def key(self) -> TaskKey:
        return TaskKey(self.job_id, self.step, self.version, self.role, self.party_id)


# From the initiator, about the whole job.


class SpecCommand(Command):
    spec: str  # As text, so that every party takes the digest of the same bytes.


class Validate(SpecCommand):
    route = f"/party{_JOB}/validate"


class CheckRerun(SpecCommand):
    route = f"/party{_JOB}/component/rerun/check"


class Create(SpecCommand):
    route = f"/party{_JOB}/create"
    user: UserName = ""


class UpdateParameters(Create):
    """Opens a later run."""

    route = f"/party{_JOB}/parameter/update"
    redo: list[Name] = []


class Align(Command):
    route = f"/party{_JOB}/align"


class CheckDependence(Command):
    route = f"/party{_JOB}/dependence/check"


class CheckInheritance(Command):
    route = f"/party{_JOB}/component/inheritance/check"


class ApplyResources(Command):
    route = f"/party{_JOB}/resource/apply"
    turn: Count
    # The job has lost its turn too often, and now takes its cores party by party.
    insist: bool = False
    # For a job that holds its cores: as many more as are free, up to this total. It never queues.
    up_to: Count | None = None


class ReturnResources(Command):
    route = f"/party{_JOB}/resource/return"
    turn: Count
    keep: Count = 0


class Start(Command):
    route = f"/party{_JOB}/start"


class Update(Command):
    route = f"/party{_JOB}/update"
    number: Count  # A later update has a higher one.
    progress: int = Field(ge=0, le=100)
    reason: Reason | None = None


class SetStatus(Command):
    route = f"/party{_JOB}/status/{{status}}"
    status: Ending
    progress: int = Field(default=0, ge=0, le=100)
    reason: Reason | None = None


class SaveModel(Command):
    route = f"/party{_JOB}/model"
    fitted: list[Name]  # The steps that saved a model at any party.


class Stop(Command):
    route = f"/party{_JOB}/stop/{{status}}"
    status: StopStatus
    reason: Text = ""


class Clean(Command):
    route = f"/party{_JOB}/clean"


# From the initiator, about one task.


class CreateTask(TaskCommand):
    route = f"/party{_TASK}/create"
    resume_at: Count | None = None


class StartTask(TaskCommand):
    route = f"/party{_TASK}/start"
    user_id: UserName | None = None


class CollectTask(TaskCommand):
    route = f"/party{_TASK}/collect"


class UpdateTask(TaskCommand):
    route = f"/party{_TASK}/update"
    ended: list[Seat] = Field(max_length=1000)  # The step's tasks that will send nothing more.


class SetTaskStatus(TaskCommand):
    """Passes over a task, taking its results from the job that is reused."""

    route = f"/party{_TASK}/status/{{status}}"
    status: Literal["pass"] = "pass"


class StopTask(TaskCommand):
    route = f"/party{_TASK}/stop/{{status}}"
    status: StopStatus
    reason: Text = ""


class CleanTask(TaskCommand):
    route = f"/party{_TASK}/clean/{{kind}}"
    kind: Literal["checkpoints"] = "checkpoints"


# From a member to the initiator.


class ReportTask(TaskCommand):
    route = f"/initiator{_TASK}/report"
    fact: TaskFact


class ReportMemberState(Command):
    route = f"/initiator{_JOB}/update"
    standing: MemberState


class RequestStop(Command):
    route = f"/initiator{_JOB}/stop/{{status}}"
    status: StopStatus
    reason: Reason


class RequestRerun(Command):
    route = f"/initiator{_JOB}/rerun"
    from_step: str | None = None
    afresh: bool = False  # From every step.
    params: dict[str, JsonValue] = {}
    assignments: list[str] = []


# From any member to any other.


class TrackerCommand(Command):
    step: Name


class GetMetrics(TrackerCommand):
    route = f"/tracker{_STEP}/metrics"


class GetSummary(TrackerCommand):
    route = f"/tracker{_STEP}/summary"


class GetOutputs(TrackerCommand):
    route = f"/tracker{_STEP}/output/table"


class GetSpans(Command):
    route = f"/tracker{_JOB}/spans"
    most: Count = 100_000


class Message(TaskCommand):
    """From one of a step's tasks to another. Its fields travel in the query, since the body is the value."""

    route = f"/party{_TASK}/message"
    source_role: Name
    name: str = Field(max_length=200)
    number: Count


# An ending supersedes a run's undelivered commands, but for these: without them the member would not
# know what the ending is about.
OPENINGS = (Create, UpdateParameters)

COMMANDS: tuple[type[Command], ...] = (
    *(Validate, CheckRerun, Create, UpdateParameters, Align, CheckDependence, CheckInheritance),
    *(ApplyResources, ReturnResources, Start, Update, SetStatus, SaveModel, Stop, Clean),
    *(CreateTask, StartTask, CollectTask, UpdateTask, SetTaskStatus, StopTask, CleanTask),
    *(ReportTask, ReportMemberState, RequestStop, RequestRerun, GetMetrics, GetSummary, GetOutputs, GetSpans),
)
