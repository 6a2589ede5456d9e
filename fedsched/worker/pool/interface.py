"""What `ctx.put`, `ctx.get` and `ctx.remote` ask of an engine. A pool serves one task."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

Reference = Any  # Each pool has its own kind, and a component can only pass it on.


class Pool(Protocol):
    """Runs a task's calls and keeps its objects, each as long as it has references. It is thread-safe."""

    def put(self, value: Any) -> Reference:
        """Later changes to `value` do not reach the object."""

    def get(self, references: Sequence[Reference]) -> list[Any]:
        """Waits for the values. Arrays are read-only.

        A call's exception is raised with its own type and its remote traceback. A dead worker, or something
        that is no reference, is a StepError.
        """

    def remote(
        self, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any], num_returns: int
    ) -> list[Reference]:
        """Returns at once. An argument that is a reference is replaced by its value, or passes its error on.

        With `num_returns` above 1 the function returns that many values.
        """

    def is_reference(self, value: object) -> bool: ...

    def close(self) -> None:
        """Ends the calls that still run, and frees every object."""


def span_name(function: Callable[..., Any]) -> str:
    return f"remote:{getattr(function, '__name__', type(function).__name__)}"[:64]
