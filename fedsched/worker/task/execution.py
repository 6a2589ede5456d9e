"""Running one task in this process, whichever engine started it."""

import sys
import threading
from collections.abc import Callable
from contextlib import closing

from fedsched.core.errors import StepError
from fedsched.worker.engine import Span, TaskInputs
from fedsched.worker.pool.interface import MakePool, Pool
from fedsched.worker.task.component import Component
from fedsched.worker.task.context import Context, Results
from fedsched.worker.task.server_link import Link

REASON_LENGTH_MAX = 1000


def _local_pool(cores: int, on_span: Callable[[Span], None]) -> Pool:
    from fedsched.worker.pool.local import LocalPool  # Most tasks never need it.

    return LocalPool(cores, on_span)


def _pass_by_value(component: Component) -> None:
    """A user's file may have changed since the task began, or have a name that no other process can import."""
    import cloudpickle

    name = component.function.__module__
    if name in sys.modules and not name.startswith("fedsched."):
        cloudpickle.register_pickle_by_value(sys.modules[name])


def execute(
    order: TaskInputs,
    load: Callable[[], Component],
    link: Link,
    results: Results,
    make_pool: MakePool = _local_pool,
) -> None:
    """Raises what the component raises. `results` then holds the spans so far."""

    def first_use() -> Pool:
        _pass_by_value(component)
        return (order.make_pool or make_pool)(order.cores, results.spans.add)

    pool = _LazyPool(first_use)
    results.spans.journal = order.mailbox / "spans"
    with results.spans.timing("get_arguments", "phase"):
        component = load()
        arguments = component.bind(order.parameters, order.key.role)
        context = Context(order, component.declared, link, results, pool)
    with results.spans.timing("execute", "phase"), closing(pool):
        try:
            component.function(context, **arguments)
        except SystemExit as ending:
            if ending.code not in (None, 0):
                raise
    with results.spans.timing("store_outputs", "phase"):
        results.sync(order.folder)


class _LazyPool:
    """A task that never asks for its pool pays nothing for it."""

    def __init__(self, make: Callable[[], Pool]) -> None:
        self._make = make
        self._lock = threading.Lock()
        self._pool: Pool | None = None

    def __call__(self) -> Pool:
        with self._lock:
            if self._pool is None:
                self._pool = self._make()
            return self._pool

    def close(self) -> None:
        if self._pool is not None:
            self._pool.close()


def safe_reason(error: BaseException) -> str:
    """What partners may know. Any other exception's text may hold a data value or a path."""
    if isinstance(error, SystemExit):
        return f"it exited with status {error.code if isinstance(error.code, int) else 1}"
    if isinstance(error, StepError) and (text := str(error).strip()):
        text = text.encode(errors="replace").decode()
        return text if len(text) <= REASON_LENGTH_MAX else f"{text[: REASON_LENGTH_MAX - 1]}…"
    return f"it raised {type(error).__name__[:100]}"
