"""What the scheduler asks of an engine, and what the engine tells it back."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from fedsched.core.spec.catalog import Catalog, ParameterFault
from fedsched.core.tasks import Seat, TaskKey


@dataclass(frozen=True)
class TaskInputs:
    """Everything that one task may know and touch. The engine makes the folders that are missing."""

    key: TaskKey
    component: str
    parameters: dict[str, Any]
    parties: dict[str, list[str]]  # Of the roles that run this step.
    cores: int
    user: str | None
    folder: Path  # For its outputs and model.
    log: Path
    mailbox: Path  # See `worker.mailbox`.
    checkpoints: Path  # Checkpoint n is the file named n. The one to resume at is there already.
    resume_at: int | None = None
    # Input name to STEP.OUTPUT to its file; None if this role made no such output.
    inputs: dict[str, dict[str, Path | None]] = field(default_factory=dict)
    tables: dict[str, Path] = field(default_factory=dict)  # The stored tables that its parameters name.
    predicting: bool = False
    model: Path | None = None
    variables: dict[str, str] = field(default_factory=dict, repr=False)  # Added to its environment.
    memory_bytes: int | None = None  # The most that its processes and objects may hold together.
    make_pool: Callable[..., Any] | None = None  # An engine's own `pool.MakePool`. It must pickle.


@dataclass(frozen=True)
class Metric:
    name: str
    value: float
    iteration: int | None = None


@dataclass(frozen=True)
class Span:
    name: str
    start_ns: int  # Since the epoch.
    duration_ns: int | None  # None while it is open.
    kind: str = "remote"
    worker: str | None = None
    messages: Sequence[Sequence[Any]] = ()

    def row(self) -> tuple[Any, ...]:
        """As it is stored: see `core.tracing.timings.Timed`."""
        return self.name, self.kind, self.start_ns, self.duration_ns, self.worker, self.messages


@dataclass(frozen=True)
class Output:
    file: str  # Its name in the task's folder. Synced to disk, and never changed again.
    rows: int | None = None  # None for the model.
    columns: list[dict[str, str]] = field(default_factory=list)  # Each has `name` and `type`.


@dataclass(frozen=True)
class Outcome:
    """How a task ended. It is given once no process of the task is left."""

    # None on success. Partners read it: an exception's type, a StepError's text or a signal's name.
    error: str | None = None
    # The engine failed, not the task, so running it again costs none of the job's retries.
    lost: bool = False
    outputs: dict[str, Output] = field(default_factory=dict)  # The saved model is the output `model`.
    summary: dict[str, Any] | None = None
    metrics: list[Metric] = field(default_factory=list)  # Those not yet passed to `on_progress`.
    spans: list[Span] = field(default_factory=list)


class TaskListener(Protocol):
    """Called from the engine's own threads, in order for any one task."""

    def on_send(self, key: TaskKey, to: Seat, name: str, number: int, file: Path) -> None:
        """Deliver `file` and then delete it. `number` counts from 0 for each name and receiver."""

    def on_progress(self, key: TaskKey, fraction: float | None, metrics: Sequence[Metric]) -> None:
        """At most a few calls a second for a task, however often it reports."""

    def on_exit(self, key: TaskKey, outcome: Outcome) -> None:
        """Exactly once for each `start`."""


class Engine(Protocol):
    """Every method may be called from any thread. Only `catalog`, `check` and `close` may block."""

    def catalog(self) -> Catalog:
        """The components installed now. Cheap unless a component file has changed."""

    def check(self, uses: Sequence[tuple[str, str, Mapping[str, Any]]]) -> list[list[ParameterFault]]:
        """For each component name, role and parameters, what is wrong with them."""

    def start(self, order: TaskInputs, listener: TaskListener) -> None: ...

    def stop(self, key: TaskKey) -> None:
        """TERM, a grace period, then KILL, for the task's whole tree. Unknown tasks are ignored."""

    def wake(self, key: TaskKey) -> None:
        """A message has been stored in the task's mailbox."""

    def partners_ended(self, key: TaskKey, seats: Sequence[Seat]) -> None:
        """These tasks of the step have ended, and all that they sent is in the mailbox."""

    def close(self) -> None:
        """Ends every task, as lost, and returns when no process is left."""
