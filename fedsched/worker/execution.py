"""Running one task in this process, whichever engine started it."""

from collections.abc import Callable

from fedsched.core.errors import StepError
from fedsched.worker.component import Component
from fedsched.worker.context import Context, Results
from fedsched.worker.engine import TaskOrder
from fedsched.worker.link import Link

REASON_LENGTH_MAX = 1000


def execute(order: TaskOrder, load: Callable[[], Component], link: Link, results: Results) -> None:
    """Raises what the component raises. `results` then holds the spans so far."""
    with results.span("get_arguments"):
        component = load()
        arguments = component.bind(order.parameters)
        context = Context(order, component.declared, link, results)
    with results.span("execute"):
        try:
            component.function(context, **arguments)
        except SystemExit as ending:
            if ending.code not in (None, 0):
                raise
    with results.span("store_outputs"):
        results.sync(order.folder)


def safe_reason(error: BaseException) -> str:
    """What partners may know. Any other exception's text may hold a data value or a path."""
    if isinstance(error, SystemExit):
        return f"it exited with status {error.code if isinstance(error.code, int) else 1}"
    if isinstance(error, StepError) and (text := str(error).strip()):
        text = text.encode(errors="replace").decode()
        return text if len(text) <= REASON_LENGTH_MAX else f"{text[: REASON_LENGTH_MAX - 1]}…"
    return f"it raised {type(error).__name__[:100]}"
