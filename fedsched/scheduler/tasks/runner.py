"""Stands between the engine and the database: what runs on this node now, and what it has to say."""

import logging
import shutil
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from fedsched.core.errors import Unavailable
from fedsched.core.protocol.commands import Message
from fedsched.core.status import Status
from fedsched.core.tasks import Seat, TaskKey
from fedsched.operation.data.results import add_metrics
from fedsched.operation.job_saver import JobSaver
from fedsched.operation.store import Store
from fedsched.scheduler.tasks.messages import MessageSender, Outgoing
from fedsched.worker.engine import Engine, Metric, Outcome, TaskInputs
from fedsched.worker.mailbox import Mailbox

log = logging.getLogger(__name__)


@dataclass
class _Running:
    order: TaskInputs
    run: int
    digest: str
    unsent: int = 0
    abandoned: bool = False  # Its messages need no longer be delivered.
    error: str | None = None  # Why one could not be.
    outcome: Outcome | None = None
    recording: bool = False


class Runner:
    """A task's success is recorded only after its messages are delivered, so its end cannot overtake them."""

    # Set by the party. Records an ending, inside a write transaction.
    finish: Callable[[TaskKey, Outcome], None]

    def __init__(self, store: Store, jobs: JobSaver, engine: Engine, postman: MessageSender) -> None:
        self._store = store
        self._jobs = jobs
        self._engine = engine
        self._postman = postman
        self._running: dict[TaskKey, _Running] = {}
        self._lock = threading.Lock()
        # Set by the server: the variables with which a task reaches it.
        self.credentials: Callable[[TaskKey], dict[str, str]] = lambda key: {}

    def keys(self) -> list[TaskKey]:
        with self._lock:
            return list(self._running)

    def start(self, order: TaskInputs, run: int, digest: str) -> None:
        with self._lock:
            self._running[order.key] = _Running(order, run, digest)
        try:
            self._engine.start(replace(order, variables=self.credentials(order.key)), self)
        except BaseException:
            with self._lock:
                del self._running[order.key]  # The next sweep finds it lost.
            raise

    def steer(self, key: TaskKey, stop: bool, partners_ended: Sequence[Seat] = ()) -> None:
        if (running := self._running.get(key)) is None:
            return
        self._store.signals.mail_changed(key)
        if stop:
            running.abandoned = True
            self._engine.stop(key)
            if running.outcome is not None:
                self._store.signals.on_timer(0)
        else:
            self._engine.partners_ended(key, partners_ended)

    def abandon_all(self) -> None:
        for key in self.keys():
            self.steer(key, stop=True)

    def on_send(self, key: TaskKey, to: Seat, name: str, number: int, file: Path) -> None:
        running, receiver = self._running[key], key._replace(role=to.role, party_id=to.party_id)
        if to.party_id == key.party_id:
            Mailbox(self._store.data.mailbox(receiver)).move_in(key.seat, name, number, file)
            self._engine.wake(receiver)
            self._store.signals.mail_changed(receiver)
            return
        message = Message(
            **receiver._asdict(),
            run=running.run,
            digest=running.digest,
            source_role=key.role,
            name=name,
            number=number,
        )
        with self._lock:
            running.unsent += 1
        self._postman.carry(
            Outgoing(
                message,
                file,
                wanted=lambda: not running.abandoned,
                delayed=partial(self._note, key),
                finished=partial(self._sent, running),
            )
        )

    def _sent(self, running: _Running, error: str | None) -> None:
        with self._lock:
            running.unsent -= 1
        if error is not None and not running.abandoned:
            running.error, running.abandoned = error, True
            self._engine.stop(running.order.key)
        self._record(running)

    def _note(self, key: TaskKey, trouble: str | None) -> None:
        self._change(key, [], reason=trouble)

    def on_progress(self, key: TaskKey, fraction: float | None, metrics: Sequence[Metric]) -> None:
        self._change(key, metrics, **({} if fraction is None else {"progress": fraction}))

    def _change(self, key: TaskKey, metrics: Sequence[Metric], **fields: object) -> None:
        with self._store.db.write():
            job, task = self._jobs.get(key.job_id), self._jobs.task(key)
            if job is not None and task is not None and task.status == Status.RUNNING:
                add_metrics(key, [(metric.name, metric.value, metric.iteration) for metric in metrics])
                if not task.stopping:
                    self._jobs.change_task(job, task, **fields)

    def on_exit(self, key: TaskKey, outcome: Outcome) -> None:
        if outcome.error is not None and self._store.signals.closed:
            # Left for whoever takes over. Recorded now, it would be tried again here until its tries ran out.
            return
        running = self._running[key]
        running.abandoned |= outcome.error is not None
        running.outcome = outcome
        self._record(running)

    def record_endings(self) -> None:
        """Catches up on those that waited for the database, or for a message that is no longer wanted."""
        for running in list(self._running.values()):
            self._record(running)

    def _record(self, running: _Running) -> None:
        order, outcome = running.order, running.outcome
        with self._lock:
            if outcome is None or running.recording or (running.unsent and not running.abandoned):
                return
            running.recording = True
        if running.error is not None:
            outcome = replace(outcome, error=running.error, lost=False)
        try:
            with self._store.db.write():
                self.finish(order.key, outcome)
                self._store.after_commit(partial(self._running.pop, order.key))
        except Exception as error:
            running.recording = False
            expected = isinstance(error, Unavailable)
            log.warning(
                "The end of task %s waits to be recorded: %s",
                order.key,
                error,
                exc_info=not expected,
                extra={"job_id": order.key.job_id},
            )
            return
        if order.mailbox.exists():
            shutil.rmtree(order.mailbox, ignore_errors=True)
        for pinned in order.tables.values():
            pinned.unlink(missing_ok=True)
