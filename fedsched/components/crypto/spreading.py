"""Maps a function over many values in parallel, on a task's cores."""

from collections.abc import Callable
from typing import Any

from fedsched import Context

# A parallel map: it calls a function on slices of the items, and concatenates the lists that come back.
Spread = Callable[[Callable[[Any], list[Any]], Any], list[Any]]


def in_process(function: Callable[[Any], list[Any]], items: Any) -> list[Any]:
    return function(items)


def over_cores(ctx: Context) -> Spread:
    def in_pool(function: Callable[[Any], list[Any]], items: Any) -> list[Any]:
        if len(items) < 2:
            return function(items)
        return [result for part in ctx.map(function, items) for result in part]

    return in_pool if ctx.cores > 1 else in_process
