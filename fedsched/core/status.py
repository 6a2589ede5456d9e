"""Defines the statuses of jobs and tasks, the transitions between them, and the reason that goes with one."""

from enum import StrEnum
from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict

from fedsched.core.names import Id, Name

TEXT_LENGTH_MAX = 4000


class Status(StrEnum):
    """Says how far a job or a task has come."""

    WAITING = "waiting"
    READY = "ready"  # A job that holds its cores here, or a task that is about to be started.
    RUNNING = "running"
    SUCCESS = "success"
    PASS = "pass"  # A task that was skipped or reused.
    FAILED = "failed"
    CANCELED = "canceled"
    TIMEOUT = "timeout"

    @property
    def ended(self) -> bool:
        return self not in LIVE

    @property
    def good(self) -> bool:
        return self in (Status.SUCCESS, Status.PASS)


LIVE = frozenset({Status.WAITING, Status.READY, Status.RUNNING})
_BAD = {Status.FAILED, Status.CANCELED, Status.TIMEOUT}
_VERDICTS = {Status.SUCCESS, *_BAD}

# Within one run; a rerun begins again at `waiting`. A member's own ending is provisional, and gives way
# to the initiator's verdict.
JOB_MOVES: dict[Status, set[Status]] = {
    Status.WAITING: {Status.READY, Status.RUNNING, *_VERDICTS},
    Status.READY: {Status.WAITING, Status.RUNNING, *_VERDICTS},
    Status.RUNNING: _VERDICTS,
    Status.CANCELED: _VERDICTS,
    Status.FAILED: _VERDICTS,
}

# The initiator may hear of a task's end without having heard of its start.
TASK_MOVES: dict[Status, set[Status]] = {
    Status.WAITING: {Status.READY, Status.RUNNING, Status.PASS, *_VERDICTS},
    Status.READY: {Status.RUNNING, Status.PASS, *_VERDICTS},
    Status.RUNNING: _VERDICTS,
}


def _bounded(value: object) -> object:
    if not isinstance(value, str):
        return value
    text = value.encode(errors="replace").decode().replace("\0", "")
    return text if len(text) <= TEXT_LENGTH_MAX else text[: TEXT_LENGTH_MAX - 1] + "…"


# Cut rather than refused: a long reason must never keep a final status from being reported.
Text = Annotated[str, BeforeValidator(_bounded)]


class Reason(BaseModel):
    """Says why a job waits or ended, and what to do about it. Every member may read it."""

    model_config = ConfigDict(frozen=True)

    text: Text
    remedy: Text = ""
    party_id: Id | None = None
    step: Name | None = None
