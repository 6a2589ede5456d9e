"""The engine that runs each task in a forked process on the server's own machine."""

import logging
import os
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from fedsched.core.errors import Unavailable
from fedsched.core.spec.catalog import Catalog, ParameterFault
from fedsched.core.tasks import Seat, TaskKey
from fedsched.worker import environment
from fedsched.worker.catalog.inventory import Inventory
from fedsched.worker.engine import Metric, Outcome, Output, Span, TaskInputs, TaskListener
from fedsched.worker.local.fork_client import Exit, Fork, Forks
from fedsched.worker.local.memory import MemoryWatch
from fedsched.worker.local.wire import RunTask
from fedsched.worker.mailbox import outgoing_file

log = logging.getLogger(__name__)

PROGRESS_INTERVAL_S = 0.25


class LocalEngine:
    """`components` is the folder of users' files. Importing one, or checking parameters, may take `limit_s`.

    `variables` names those of this process that tasks get, beyond the usual ones.
    Each running task has a thread here, so a listener that is slow for one task delays no other.
    """

    def __init__(
        self, components: Path, grace_s: float, limit_s: float = 20.0, variables: Sequence[str] = ()
    ) -> None:
        self._forks = Forks(grace_s, environment.for_tasks(os.environ, variables))
        self._inventory = Inventory(components.absolute(), self._forks, limit_s)
        self._lock = threading.Lock()
        self._tasks: dict[TaskKey, _Task] = {}
        self._threads: set[threading.Thread] = set()

    def catalog(self) -> Catalog:
        return self._inventory.catalog()

    def check(self, uses: Sequence[tuple[str, str, Mapping[str, Any]]]) -> list[list[ParameterFault]]:
        return self._inventory.check(uses)

    def start(self, order: TaskInputs, listener: TaskListener) -> None:
        task = _Task(order, listener)
        thread = threading.Thread(target=self._run, args=(task,), name=f"task-{order.key.step}", daemon=True)
        with self._lock:
            assert order.key not in self._tasks, f"{order.key} is running already"
            thread.start()
            self._tasks[order.key] = task
            self._threads.add(thread)

    def stop(self, key: TaskKey) -> None:
        if task := self._find(key):
            task.stop()

    def wake(self, key: TaskKey) -> None:
        self.partners_ended(key, ())

    def partners_ended(self, key: TaskKey, seats: Sequence[Seat]) -> None:
        if task := self._find(key):
            task.wake(seats)

    def close(self) -> None:
        self._forks.close()
        with self._lock:
            threads = self._threads - {threading.current_thread()}
        for thread in threads:
            thread.join()

    def _find(self, key: TaskKey) -> "_Task | None":
        with self._lock:
            return self._tasks.get(key)

    def _run(self, task: "_Task") -> None:
        key = task.order.key
        try:
            outcome = task.run(self._forks, self._inventory)
        except Exception as error:
            log.warning(
                "The engine lost %s: %s", key, error, exc_info=not isinstance(error, OSError | Unavailable)
            )
            outcome = Outcome(str(Exit(None)), lost=True)
        with self._lock:
            del self._tasks[key]
        try:
            task.listener.on_exit(key, outcome)
        except Exception:
            log.exception("The end of %s could not be recorded.", key)
        with self._lock:
            self._threads.remove(threading.current_thread())


class _Task:
    def __init__(self, order: TaskInputs, listener: TaskListener) -> None:
        self.order = order
        self.listener = listener
        # What other threads may change.
        self._lock = threading.Lock()
        self._fork: Fork | None = None
        self._stopped = False
        self._ended: set[Seat] = set()
        self._waiting = False
        self._woken = False
        # What only the task's own thread touches.
        self._fraction: float | None = None
        self._metrics: list[Metric] = []
        self._report_at_s: float | None = None
        self._watch: MemoryWatch | None = None
        self._answer: dict[str, Any] | None = None

    def stop(self) -> None:
        with self._lock:
            self._stopped = True
            if self._fork:
                self._fork.stop()

    def wake(self, ended: Sequence[Seat]) -> None:
        with self._lock:
            self._ended.update(ended)
            self._woken = True
            self._answer_wait()

    def _answer_wait(self) -> None:
        if self._waiting and self._woken and self._fork:
            self._waiting = self._woken = False
            self._fork.wire.send_request(self._ended)

    def run(self, forks: Forks, inventory: Inventory) -> Outcome:
        source = inventory.source(self.order.component)
        with self._lock:
            if self._stopped:
                return Outcome("it was stopped before it began")
            fork = self._fork = forks.fork()
        with closing(fork.wire):
            try:
                fork.wire.send_request(RunTask(source, self.order))
                self._listen(fork)
            except Exception:
                fork.stop()  # Its partners would wait for ever for a message that was dropped.
                raise
            finally:
                ending = fork.exit.result()
                excess = self._watch.end() if self._watch else None
        with suppress(OSError):
            if not self.order.log.stat().st_size:
                self.order.log.unlink()
        if excess:
            return Outcome(excess, metrics=self._metrics)
        if self._answer is None:
            early = " before it had finished" if ending.code == 0 else ""
            return Outcome(f"{ending}{early}", lost=ending.code is None, metrics=self._metrics)
        return Outcome(
            error=self._answer["error"],
            outputs={name: Output(**output) for name, output in self._answer["outputs"].items()},
            summary=self._answer["summary"],
            metrics=self._metrics,
            spans=[Span(**span) for span in self._answer["spans"]],
        )

    def _listen(self, fork: Fork) -> None:
        while self._answer is None:
            if self._report_at_s is not None:
                wait_s = self._report_at_s - time.monotonic()
                if wait_s <= 0 or not fork.wire.readable(wait_s):
                    self._report()
            if (events := fork.wire.read_events()) is None:
                return
            for event in events:
                self._handle(event)

    def _handle(self, event: list[Any]) -> None:
        match event:
            case ["send", to, name, number, int(serial)]:
                file = outgoing_file(self.order.mailbox, serial)
                self.listener.on_send(self.order.key, Seat(*to), name, number, file)
            case ["wait"]:
                with self._lock:
                    self._waiting = True
                    self._answer_wait()
            case ["progress", fraction]:
                self._fraction = fraction
                self._report_soon()
            case ["metric", name, value, iteration]:
                self._metrics.append(Metric(name, value, iteration))
                self._report_soon()
            case ["watch", int(pid)] if self.order.memory_bytes and not self._watch:
                self._watch = MemoryWatch(pid, self.order.memory_bytes)
            case ["done", answer]:
                self._answer = answer

    def _report_soon(self) -> None:
        """Never at once, so that a short task's metrics travel with its outcome."""
        self._report_at_s = self._report_at_s or time.monotonic() + PROGRESS_INTERVAL_S

    def _report(self) -> None:
        self._report_at_s = None
        try:
            self.listener.on_progress(self.order.key, self._fraction, self._metrics)
        except Unavailable as error:
            log.warning("The progress of %s waits to be recorded: %s", self.order.key, error)
        except Exception:
            log.exception("The progress of %s could not be recorded. Its metrics are kept.", self.order.key)
        else:
            self._metrics = []
