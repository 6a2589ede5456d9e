"""What a forked child of the warm process does: one request, and then it ends."""

import os
import pickle
import socket
import sys
import traceback
from collections.abc import Collection
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy.ma  # NumPy and Arrow would each import it on first use, in every task.
import numpy.random
import pyarrow.compute  # noqa: F401  # Nearly every component needs it, so it is loaded before the fork.

from fedsched.core.errors import StepError
from fedsched.core.spec.catalog import ParameterFault
from fedsched.core.tasks import Seat, TaskKey
from fedsched.worker.catalog import discovery
from fedsched.worker.engine import Metric, TaskInputs
from fedsched.worker.local import memory
from fedsched.worker.local.wire import CheckParameters, Describe, RunTask, Source, Wire
from fedsched.worker.task import threads
from fedsched.worker.task.component import BadParameters, Component
from fedsched.worker.task.context import Results
from fedsched.worker.task.execution import execute, safe_reason

# Only matters if the server stored a message and then failed to say so.
RECHECK_S = 5.0
REHEARSALS = 20


class _SocketLink:
    """The server wakes a task only when asked to, so wakes never pile up at one that is computing."""

    def __init__(self, wire: Wire) -> None:
        self._wire = wire
        self._asked = False
        self._ended: Collection[Seat] = ()

    def send(self, to: Seat, name: str, number: int, serial: int) -> None:
        self._wire.send_event("send", to, name, number, serial)

    def progress(self, fraction: float) -> None:
        self._wire.send_event("progress", fraction)

    def metric(self, metric: Metric) -> None:
        self._wire.send_event("metric", metric.name, metric.value, metric.iteration)

    def wait(self) -> Collection[Seat]:
        if not self._asked:
            self._wire.send_event("wait")
            self._asked = True
        if self._wire.readable(RECHECK_S):
            self._ended = self._wire.read_request()
            self._asked = False
        return self._ended


class Child:
    """Made once in the warm process, so that every child inherits the built-in components ready to run."""

    def __init__(self) -> None:
        self._built_in = discovery.built_in()
        self._description = _describe(self._built_in, "built in")
        if noop := self._built_in.components.get("noop"):
            _rehearse(noop)

    def serve(self, connection: socket.socket) -> None:
        pid, wire = os.getpid(), Wire(connection)
        answer: Any
        match wire.read_request():
            case RunTask(source, order):
                answer = self._run(source, order, wire)
            case Describe(None):
                points = [[source.label, source.entry_point] for source in discovery.entry_points()]
                answer = {**self._description, "entry_points": points}
            case Describe(Source() as source):
                answer = _describe_source(source)
            case CheckParameters(source, uses):
                found = self._load(source)
                answer = [
                    [asdict(f) for f in _check(found.components[name], role, given)]
                    for name, role, given in uses
                ]
        for stream in (sys.stdout, sys.stderr):
            with suppress(Exception):
                stream.flush()
        if os.getpid() == pid:  # A component's own fork may return here too.
            wire.send_event("done", answer)

    def _load(self, source: Source | None) -> discovery.Found:
        """Each page that a child writes to is copied, so it does only what its kind of component needs."""
        if source is None:
            sys.meta_path.insert(0, _PandasHider())
            return self._built_in
        numpy.random.seed()  # The `random` module reseeds itself. Built-in components use no shared generator.
        return discovery.load(source)

    def _run(self, source: Source | None, order: TaskInputs, wire: Wire) -> dict[str, Any]:
        def load() -> Component:
            if found := self._load(source).components.get(order.component):
                return found
            raise StepError(f"Component {order.component!r} is not installed.")

        os.environ.update(order.variables)
        results, reason = Results(), None
        try:
            order.log.parent.mkdir(parents=True, exist_ok=True)
            log = os.open(order.log, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
            os.dup2(log, 1)
            os.dup2(log, 2)
            os.close(log)
            threads.widen(order.cores)
            if order.memory_bytes:
                memory.volunteer()
                wire.send_event("watch", os.getpid())
            execute(order, load, _SocketLink(wire), results)
        except BaseException as error:
            reason = safe_reason(error)
            with suppress(Exception):
                sys.stdout.flush()
                traceback.print_exc()
        return {
            "error": reason,
            "outputs": {} if reason else {name: vars(output) for name, output in results.outputs.items()},
            "summary": results.summary,
            "spans": [vars(span) for span in results.spans.ended],
        }


def _rehearse(noop: Component) -> None:
    """Python rewrites code and fills caches on first use. Done before the fork, no child copies those pages."""
    key, nowhere = TaskKey("", "", 0, "", ""), Path("/nonexistent")
    order = TaskInputs(key, "noop", {}, {"": [""]}, 1, None, nowhere, nowhere, nowhere, nowhere)
    request = pickle.dumps(RunTask(None, order))
    ours, theirs = socket.socketpair()
    with ours, theirs:
        for _ in range(REHEARSALS):
            wire, results = Wire(ours), Results()
            execute(pickle.loads(request).order, lambda: noop, _SocketLink(wire), results)
            wire.send_event("done", [vars(span) for span in results.spans.ended])
            theirs.recv(1 << 16)


class _PandasHider:
    """Arrow imports pandas, if installed, to see whether its first list is a Series: half a second a task.

    Users' components are left alone, since they may well hand Arrow a Series.
    """

    def find_spec(self, name: str, *_: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name)


def _describe_source(source: Source) -> dict[str, Any]:
    try:
        found = discovery.load(source)
    except BaseException as error:
        found = discovery.Found(
            broken={source.label: discovery.explain(error, source.file and source.file.parent)}
        )
    return _describe(found, source.label)


def _describe(found: discovery.Found, label: str) -> dict[str, Any]:
    digest, described, broken = found.digest(), [], dict(found.broken)
    for name, component in found.components.items():
        try:
            described.append(asdict(component.describe(digest)))
        except Exception as error:
            broken[label] = f"the parameters of {name!r} cannot be read: {discovery.explain(error)}"
    return {"components": described, "broken": broken}


def _check(component: Component, role: str, parameters: dict[str, Any]) -> list[ParameterFault]:
    try:
        component.bind(parameters, role)
    except BadParameters as error:
        return error.faults
    except BaseException as error:
        name = component.declared.name
        message = f"Component {name!r} could not check its parameters: {safe_reason(error)}."
        return [ParameterFault((), message, "Ask the party's admin to correct the component.")]
    return []
