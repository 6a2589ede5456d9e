"""What a handler wants done once it has returned. `dispatch.Dispatcher` carries these out, in order.

A handler only changes rows and emits effects, so it never calls a layer above it, and is never re-entered.
"""

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from fedsched.core.protocol.commands import Command
from fedsched.core.tasks import Seat, TaskKey
from fedsched.db.models import Job
from fedsched.operation.job_saver import JobSaver
from fedsched.operation.store import Store
from fedsched.worker.engine import TaskInputs


@dataclass(frozen=True)
class RunCommand:
    """Handle a command that this party addressed to itself, and then its reply."""

    job: Job
    command: Command


@dataclass(frozen=True)
class ReportState:
    """Tell the initiator that the job's reservation here has changed."""

    job: Job


@dataclass(frozen=True)
class WindUp:
    """Stop the job's tasks here and free its cores."""

    job: Job
    reason: str


@dataclass(frozen=True)
class AdmitJobs:
    """Give the cores that have become free to the jobs in line."""


@dataclass(frozen=True)
class MoveSweep:
    """See whose turn it is in the sweep of a job that has started, finished a step or ended."""

    job: Job


@dataclass(frozen=True)
class StartProcess:
    """After the commit, start a task's process."""

    inputs: TaskInputs
    run: int
    digest: str
    optional: frozenset[str] = frozenset()  # The parties that a quorum may go on without.


@dataclass(frozen=True)
class UpdateProcess:
    """After the commit, stop a task's process, or tell it which of the step's tasks have ended."""

    key: TaskKey
    stop: bool
    partners_ended: list[Seat]


Effect = RunCommand | ReportState | WindUp | AdmitJobs | MoveSweep | StartProcess | UpdateProcess


def pending(store: Store) -> deque[Effect]:
    """The effects that the current transaction has yet to carry out."""
    effects: deque[Effect] | None = store.db.transaction.cache.get(Effect)
    assert effects is not None, "a handler must run inside Dispatcher.write()"
    return effects


def emit(store: Store, effect: Effect) -> None:
    pending(store).append(effect)


@contextmanager
def savepoint(store: Store, jobs: JobSaver) -> Iterator[None]:
    """If the block raises, its changes and effects are undone, and the transaction can go on."""
    effects = pending(store)
    count = len(effects)
    try:
        with jobs.savepoint():
            yield
    except Exception:
        while len(effects) > count:
            effects.pop()
        raise
