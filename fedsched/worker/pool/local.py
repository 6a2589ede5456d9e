"""A task's pool on its own machine: a process for each core, started when there is first work for it.

The processes are new interpreters and not forks, because the task may have threads by then.
"""

import errno
import json
import os
import resource
import socket
import subprocess
import sys
import threading
import weakref
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NoReturn

from fedsched.core.errors import StepError
from fedsched.worker.engine import Span
from fedsched.worker.local.fork_client import Exit
from fedsched.worker.pool import objects
from fedsched.worker.pool.interface import span_name
from fedsched.worker.pool.objects import Stored
from fedsched.worker.task import threads

_PROGRAM = (
    "import json, sys; sys.path[:] = json.loads(sys.argv[1]);"
    "from fedsched.worker.pool.process import main; main(*map(int, sys.argv[2:]))"
)
_ENDED = "The task has ended, and its objects with it."


class Reference:
    """An object, or the result that a call will have."""

    def __init__(self, stored: Stored | None = None) -> None:
        self.stored = stored
        self.failed = False  # The object is then the exception.
        self.awaited_by: list[_Call] = []

    def __reduce__(self) -> NoReturn:
        raise StepError(
            "A reference cannot be inside a value or a closure. "
            "Pass it as an argument of its own, as in ctx.remote(function, *references)."
        )


@dataclass
class _Call:
    """A remote call that has not finished."""

    name: str
    stored: Stored  # The function and its other arguments.
    given: dict[int | str, Reference]  # By the argument's position or name.
    results: list[Reference]
    missing: int = 0


class LocalPool:
    """A `Pool` of processes on this machine, which runs each call once its arguments are ready."""

    def __init__(self, cores: int, on_span: Callable[[Span], None]) -> None:
        self._cores = cores
        self._on_span = on_span
        self._lock = threading.Lock()
        self._queued = threading.Condition(self._lock)
        self._settled = threading.Condition(self._lock)
        self._ready: deque[_Call] = deque()
        self._unfinished = 0  # Calls that are ready or running.
        self._workers: dict[_Worker, threading.Thread] = {}
        self._objects: weakref.WeakSet[Stored] = weakref.WeakSet()
        self._closed = False
        # Each large object takes a descriptor, and the usual soft limit is 1,024.
        with suppress(ValueError, OSError):
            _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
            resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))

    def is_reference(self, value: object) -> bool:
        return isinstance(value, Reference)

    def put(self, value: Any) -> Reference:
        stored = _store(value)
        with self._lock:
            self._objects.add(stored)
        return Reference(stored)

    def get(self, references: Sequence[Any]) -> list[Any]:
        for one in references:
            if not isinstance(one, Reference):
                raise StepError(f"ctx.get takes a reference or a list of them, not {type(one).__name__}.")
        return [self._value(one) for one in references]

    def remote(
        self, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any], num_returns: int
    ) -> list[Reference]:
        placed: list[tuple[int | str, Any]] = [*enumerate(args), *kwargs.items()]
        given = {place: value for place, value in placed if isinstance(value, Reference)}
        plain_args = [None if place in given else value for place, value in enumerate(args)]
        plain_kwargs = {place: None if place in given else value for place, value in kwargs.items()}
        results = [Reference() for _ in range(num_returns)]
        call = _Call(span_name(function), _store((function, plain_args, plain_kwargs)), given, results)
        with self._lock:
            if self._closed:
                raise StepError(_ENDED)
            self._objects.add(call.stored)
            for reference in given.values():
                if reference.stored is None:
                    reference.awaited_by.append(call)
                    call.missing += 1
            if not call.missing:
                self._queue(call)
        return list(results)

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._ready.clear()
            self._queued.notify_all()
            self._settled.notify_all()
        for worker in self._workers:
            worker.kill()
        for thread in self._workers.values():
            thread.join()
        with self._lock:
            for stored in self._objects:
                stored.free()

    def _value(self, reference: Reference) -> Any:
        with self._lock:
            self._settled.wait_for(lambda: reference.stored or self._closed)
            if self._closed or reference.stored is None:
                raise StepError(_ENDED)
        try:
            if not reference.failed:
                return reference.stored.load()
        except OSError as error:
            raise _refusal(error, "An object cannot be read") from error
        raise reference.stored.load()

    def _queue(self, call: _Call) -> None:
        self._ready.append(call)
        self._unfinished += 1
        if len(self._workers) < min(self._unfinished, self._cores):
            worker = _Worker()
            thread = threading.Thread(target=self._work, args=(worker,), name="pool", daemon=True)
            thread.start()
            self._workers[worker] = thread
        self._queued.notify()

    def _work(self, worker: "_Worker") -> None:
        """A worker dies with the thread that started it, so each has a thread for the pool's whole life."""
        while self._run_next(worker):
            pass
        worker.end()

    def _run_next(self, worker: "_Worker") -> bool:
        with self._lock:
            self._queued.wait_for(lambda: self._ready or self._closed)
            if self._closed:
                return False
            call = self._ready.popleft()
        failed, results = self._run(call, worker)
        with self._lock:
            self._unfinished -= 1
            self._objects.update(results)
            call.given.clear()
            call.stored.free()
            while call.results and not self._closed:
                self._settle(call.results.pop(), results[0] if failed else results.pop(), failed)
            self._settled.notify_all()
        return True

    def _settle(self, reference: Reference, stored: Stored, failed: bool) -> None:
        reference.failed, reference.stored = failed, stored
        for call in reference.awaited_by:
            call.missing -= 1
            if not call.missing:
                self._queue(call)
        reference.awaited_by.clear()

    def _run(self, call: _Call, worker: "_Worker") -> tuple[bool, list[Stored]]:
        """Whether the call failed; and its results, or its one exception."""
        given = [one.stored for one in call.given.values() if one.stored]
        if errors := [one.stored for one in call.given.values() if one.stored and one.failed]:
            return True, errors[:1]
        try:
            header, results = worker.ask((list(call.given), len(call.results)), [call.stored, *given])
        except (EOFError, ConnectionError):
            error = StepError(f"The worker process that ran {call.name} died: {worker.end()}.")
        except Exception as cause:
            worker.end()
            error = _refusal(cause, f"The call {call.name} could not be run")
        else:
            failed, start_ns, duration_ns = header
            self._on_span(Span(call.name, start_ns, duration_ns, worker=worker.name))
            return failed, results
        return True, [Stored.of(error)]


class _Worker:
    """One process, and another in its place if it dies. Only `kill` is called by other threads."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._killed = False
        self.name = ""
        self._running: tuple[subprocess.Popen[bytes], socket.socket] | None = None

    def ask(self, header: Any, given: Sequence[Stored]) -> tuple[Any, list[Stored]]:
        if self._running and self._running[0].poll() is not None:
            self.end()
        with self._lock:
            if self._killed:
                raise EOFError
            process, connection = self._running = self._running or _start()
        self.name = f"pid {process.pid}"
        objects.send(connection, header, given)
        return objects.receive(connection)

    def kill(self) -> None:
        with self._lock:
            self._killed = True
            if self._running:
                self._running[0].kill()
                self._running[1].shutdown(socket.SHUT_RDWR)

    def end(self) -> Exit:
        with self._lock:
            running, self._running = self._running, None
        if running is None:
            return Exit(None)
        process, connection = running
        connection.close()
        with suppress(subprocess.TimeoutExpired):
            process.wait(1)  # One that is exiting has a status of its own to tell.
        process.kill()
        return Exit(process.wait())


def _start() -> tuple["subprocess.Popen[bytes]", socket.socket]:
    ours, theirs = socket.socketpair()
    ours.settimeout(None)  # The component may have set a default.
    with theirs:
        theirs.setblocking(True)
        arguments = [json.dumps(list(map(str, sys.path))), str(theirs.fileno()), str(os.getpid())]
        try:
            process = subprocess.Popen(
                [sys.executable, "-P", "-c", _PROGRAM, *arguments],
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                env={**os.environ, **threads.variables(1)},
            )
        except BaseException:
            ours.close()
            raise
    return process, ours


def _store(value: Any) -> Stored:
    try:
        return Stored.of(value)
    except StepError:
        raise
    except OSError as error:
        raise _refusal(error, "An object cannot be stored") from error
    except Exception as error:
        raise StepError(
            "A value cannot be passed to another process; this party's log says which. "
            "Keep `ctx`, open files and locks out of objects and remote functions."
        ) from error


def _refusal(error: Exception, what: str) -> StepError:
    if isinstance(error, OSError) and error.errno == errno.EMFILE:
        return StepError(
            f"{what}: the task holds too many large objects or open files. "
            "Drop the references that it no longer needs, or raise the server's limit on open files."
        )
    cause = os.strerror(error.errno) if isinstance(error, OSError) and error.errno else type(error).__name__
    return StepError(f"{what}: {cause}.")
