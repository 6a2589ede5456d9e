"""A task's pool on Ray.

The task becomes a Ray job of its own. So its objects and calls go when it does, however it ends, and no worker
process serves two tasks. The calls run in the placement group that the driver has reserved for the task, where
the task's own process takes up no slot.
"""

import os
import pickle
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

from fedsched.core.errors import StepError
from fedsched.worker.catalog import discovery
from fedsched.worker.engine import Span
from fedsched.worker.local import processes
from fedsched.worker.on_ray.joining import join
from fedsched.worker.pool.interface import Pool, Reference, span_name

NODE_LOST = "it was lost with a node of the party's Ray cluster"
# What a call takes of its bundle. Ray lends a CPU out while its worker waits, but never this one byte.
SLOT = (("memory", 1.0),)
PRINTED_BYTES_MAX = 4 << 20
REPORT_INTERVAL_S = 0.2


@dataclass(frozen=True)
class NodeSetup:
    """A node's address, its actor's folder and its settings for Ray."""

    ip: str
    root: Path
    variables: dict[str, str]


@dataclass(frozen=True)
class Reservation:
    """The placement group that is reserved for a task, and its nodes."""

    address: str
    group_id: str
    places: dict[str, NodeSetup]  # By node id. The task itself is at the first.
    log: Path  # The task's, on its node.
    environment: dict[str, str] = field(repr=False)  # The task's own variables, which its calls get too.


def make_pool(reservation: Reservation, cores: int, on_span: Callable[[Span], None]) -> Pool:
    home = next(iter(reservation.places.values()))
    with ThreadPoolExecutor(1) as thread:
        thread.submit(join, reservation.address, home.variables, home.ip).result()
    return _RayPool(reservation, on_span)


class _RayPool:
    """A `Pool` whose calls are Ray tasks and whose objects are Ray's."""

    def __init__(self, reservation: Reservation, on_span: Callable[[Span], None]) -> None:
        import cloudpickle
        import ray
        from ray.util.placement_group import PlacementGroup
        from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

        for name in cloudpickle.list_registry_pickle_by_value():  # Ray has a copy of its own.
            ray.cloudpickle.register_pickle_by_value(sys.modules[name])
        self._ray: Any = ray
        group = PlacementGroup(ray.PlacementGroupID.from_hex(reservation.group_id))
        strategy = PlacementGroupSchedulingStrategy(group)
        self._call = self._ray.remote(num_cpus=0, max_retries=0, scheduling_strategy=strategy, **dict(SLOT))(
            _call
        )
        self._setup = _Setup(reservation)
        self._on_span = on_span
        self._lock = threading.Lock()
        self._reports: list[Reference] = []
        self._closed = threading.Event()
        threading.Thread(target=self._keep_reporting, daemon=True).start()

    def put(self, value: Any) -> Reference:
        with _passing():
            return self._ray.put(value)

    def get(self, references: Sequence[Reference]) -> list[Any]:
        for reference in references:
            if not self.is_reference(reference):
                raise StepError(f"`get` takes references, not {type(reference).__name__}.")
        try:
            return [self._value(reference) for reference in references]
        finally:
            self._report()

    def _value(self, reference: Reference) -> Any:
        errors = self._ray.exceptions
        try:
            value = self._ray.get(reference)
        except errors.RayError as error:
            cause = getattr(error, "cause", error)
            if isinstance(cause, errors.NodeDiedError | errors.LocalRayletDiedError | errors.ObjectLostError):
                raise StepError(NODE_LOST) from error
            if isinstance(cause, errors.WorkerCrashedError | errors.OutOfMemoryError):
                raise StepError("A worker process died during a remote call.") from error
            raise
        if isinstance(value, _Failure):
            raise value.error()
        return value

    def remote(
        self, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any], num_returns: int
    ) -> list[Reference]:
        call = self._call.options(num_returns=num_returns + 1)
        with _passing():
            report, *values = call.remote(
                self._setup, function, num_returns, list(kwargs), *args, *kwargs.values()
            )
        with self._lock:
            self._reports.append(report)
        return list(values)

    def is_reference(self, value: object) -> bool:
        return isinstance(value, self._ray.ObjectRef)

    def close(self) -> None:
        """The process ends next. Ray then ends the calls and frees the objects."""
        self._report()
        self._closed.set()

    def _keep_reporting(self) -> None:
        while not self._closed.wait(REPORT_INTERVAL_S):
            self._report()

    def _report(self) -> None:
        """Passes on the spans of the calls that have ended, and what they printed."""
        with self._lock:
            if not self._reports:
                return
            ready, self._reports = self._ray.wait(self._reports, num_returns=len(self._reports), timeout=0)
            for report in ready:
                with suppress(self._ray.exceptions.RayError):
                    span, printed = self._ray.get(report)
                    self._on_span(span)
                    sys.stdout.buffer.write(printed)
                    sys.stdout.flush()


@contextmanager
def _passing() -> Iterator[None]:
    try:
        yield
    except (TypeError, pickle.PicklingError) as error:
        raise StepError("A value cannot be passed to another process. The task's log says why.") from error


@dataclass(frozen=True)
class _Setup:
    """A call's first argument. Unpickling it makes users' files importable, in time for the other arguments."""

    reservation: Reservation

    def __reduce__(self) -> tuple[Any, ...]:
        roots = {node_id: str(place.root) for node_id, place in self.reservation.places.items()}
        return _set_up, (roots, self.reservation.environment, str(self.reservation.log))


def _set_up(roots: dict[str, str], environment: dict[str, str], log: str) -> Path | None:
    """Gives the task's log, if that is on this node."""
    import ray

    os.environ.update(environment)
    root = Path(roots[ray.get_runtime_context().get_node_id()])
    discovery.make_importable(root / "components")
    return Path(log) if Path(log).is_relative_to(root) else None


class _RemoteTraceback(Exception):
    """Shows a call's traceback as the cause of its exception."""


class _Failure:
    """Stands for each value of a call that raised."""

    def __init__(self, error: BaseException) -> None:
        from ray import cloudpickle

        self._text = "".join(traceback.format_exception(error))
        self._pickled = b""
        with suppress(Exception):
            self._pickled = cloudpickle.dumps(error)

    def error(self) -> BaseException:
        from ray import cloudpickle

        try:
            error: BaseException = cloudpickle.loads(self._pickled)
        except Exception:
            error = RuntimeError(self._text.splitlines()[-1])
        error.__cause__ = _RemoteTraceback(f"\n{self._text}")
        return error


def _call(
    log: Path | None, function: Callable[..., Any], count: int, keywords: list[str], *values: Any
) -> list[Any]:
    """Gives the call's report, and then its values. Away from the log, what it prints goes in the report."""
    split = len(values) - len(keywords)
    start_ns, clock_ns = time.time_ns(), time.monotonic_ns()
    with log.open("a+b") if log else tempfile.TemporaryFile(buffering=0) as sink:
        try:
            if failure := next((value for value in values if isinstance(value, _Failure)), None):
                results: list[Any] = [failure] * count
            else:
                with _printing_to(sink):
                    result = function(*values[:split], **dict(zip(keywords, values[split:], strict=True)))
                results = [result] if count == 1 else list(result)
                if len(results) != count:
                    raise StepError(f"A remote call returned {len(results)} values, not {count}.")
        except BaseException as error:
            results = [_Failure(error)] * count
        worker = f"pid {os.getpid()} on {os.uname().nodename}"
        span = Span(span_name(function), start_ns, time.monotonic_ns() - clock_ns, worker=worker)
        sink.seek(max(0, sink.seek(0, os.SEEK_END) - PRINTED_BYTES_MAX))
        return [(span, b"" if log else sink.read()), *results]


@contextmanager
def _printing_to(file: IO[bytes]) -> Iterator[None]:
    before = {number: os.dup(number) for number in (1, 2)}
    for number in before:
        os.dup2(file.fileno(), number)
    try:
        yield
    finally:
        processes.flush_output()
        for number, copy in before.items():
            os.dup2(copy, number)
            os.close(copy)
