"""Running one task in this process, whichever engine started it."""

import errno
import sys
import threading
from collections.abc import Callable
from contextlib import closing

from fedsched.core.errors import StepError
from fedsched.worker.engine import Span, TaskInputs
from fedsched.worker.pool.interface import Pool
from fedsched.worker.task.component import Component
from fedsched.worker.task.context import Context, Results
from fedsched.worker.task.reasons import quoting_only
from fedsched.worker.task.server_link import Link

REASON_LENGTH_MAX = 1000
BUILT_IN = "fedsched.components."


def _make_pool(inputs: TaskInputs, component: Component, on_span: Callable[[Span], None]) -> Pool:
    import cloudpickle  # Most tasks need neither of these.

    from fedsched.worker.pool.local import LocalPool

    # A user's file may have changed since the task began, or have a name that no other process can import.
    name = component.function.__module__
    if name in sys.modules and not name.startswith("fedsched."):
        cloudpickle.register_pickle_by_value(sys.modules[name])
    return (inputs.make_pool or LocalPool)(inputs.cores, on_span)


def execute(inputs: TaskInputs, load: Callable[[], Component], link: Link, results: Results) -> None:
    """Raises what the component raises. `results` then holds the spans so far.

    Unless all partners are allowed `rows`, a built-in component's reason quotes only strings from the job's spec.
    """
    pool = _LazyPool(lambda: _make_pool(inputs, component, results.spans.add))
    with results.spans.timing("get_arguments", "phase"):
        component = load()
        arguments = component.bind(inputs.parameters, inputs.key.role)
        context = Context(inputs, component.declared, link, results, pool)
    with results.spans.timing("execute", "phase"), closing(pool):
        try:
            component.function(context, **arguments)
        except SystemExit as ending:
            if ending.code not in (None, 0):
                raise
        except StepError as error:
            if context.terms.rows or not component.function.__module__.startswith(BUILT_IN):
                raise
            declared = component.declared
            spec = [inputs.parameters, inputs.key.step, declared.name, declared.inputs, declared.outputs]
            if (reason := quoting_only(spec, str(error))) == str(error):
                raise
            print(f"The reason in full, which partners are not told: {error}")
            raise StepError(reason) from None
    with results.spans.timing("store_outputs", "phase"):
        results.sync()


class _LazyPool:
    """Makes a task's pool on first use, so that other tasks pay nothing for it."""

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
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return "its disk is full"
    return f"it raised {type(error).__name__[:100]}"
