"""A member's own decisions: when a task may launch, and what to do when the initiator is silent."""

from collections.abc import Collection
from enum import Enum, auto
from typing import NamedTuple

from fedsched.core.coordination.state import Rules

# Of one job's tasks that take no core, at most this many run at once.
FREE_TASKS_MAX = 32


class Slot(NamedTuple):
    """A task, as far as it matters for launching."""

    step: str
    role: str
    cores: int


class Launch(Enum):
    """What to do with a task that is ready."""

    NOW = auto()
    LATER = auto()  # It waits for an earlier attempt that is being stopped, so the grace period bounds it.
    NEVER = auto()  # The job has lost its cores here, so the task is lost.


def launch(task: Slot, running: Collection[Slot], cores_held: int | None) -> Launch:
    """`running` are the job's tasks at this party. `cores_held` is None if it has no reservation."""
    if not task.cores:
        full = sum(not other.cores for other in running) >= FREE_TASKS_MAX
    elif cores_held is None:
        return Launch.NEVER
    else:
        full = sum(other.cores for other in running) + task.cores > cores_held
    earlier_version = any((other.step, other.role) == (task.step, task.role) for other in running)
    return Launch.LATER if full or earlier_version else Launch.NOW


class Contact(NamedTuple):
    """What a member knows of a live job's initiator, and what the job takes up at the member."""

    heard_ms: int
    cut_off: bool  # Commands to the initiator cannot be delivered.
    polled: bool
    started: bool
    busy: bool  # It holds cores, or has live tasks.


class Silence(Enum):
    """How a member responds to the initiator's silence, from the mildest."""

    WAIT = auto()
    ASK = auto()
    FREE_CORES = auto()
    STOP_TASKS = auto()


def on_silence(contact: Contact, rules: Rules, now_ms: int) -> tuple[Silence, int]:
    """Returns the response, and when to look again."""
    heard_ms, cut_off, polled, started, busy = contact
    quiet_ms, timeout_ms = now_ms - heard_ms, rules.peer_timeout_ms
    patience_ms = min(2 * rules.heartbeat_ms, timeout_ms // 2)
    if busy and quiet_ms >= timeout_ms and (cut_off or polled):
        response = Silence.STOP_TASKS
    elif cut_off:
        response = Silence.FREE_CORES if not started or quiet_ms >= patience_ms else Silence.WAIT
    else:
        response = (
            Silence.ASK if quiet_ms >= (patience_ms if busy or started else timeout_ms) else Silence.WAIT
        )
    wake_ms = now_ms + (patience_ms if busy or (started and not cut_off) else timeout_ms)
    deadline_ms = heard_ms + timeout_ms
    return response, deadline_ms if now_ms < deadline_ms < wake_ms else wake_ms
