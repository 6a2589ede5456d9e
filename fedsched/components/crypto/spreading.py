"""Sharing out work on many values among a task's cores."""

from collections.abc import Callable
from typing import Any

from fedsched import Context

# Given a function from some items to a list, and the items, it returns the list for all of them.
Spread = Callable[[Callable[[Any], list[Any]], Any], list[Any]]


def in_process(function: Callable[[Any], list[Any]], items: Any) -> list[Any]:
    return function(items)


def over_cores(ctx: Context) -> Spread:
    def in_pool(function: Callable[[Any], list[Any]], items: Any) -> list[Any]:
        if len(items) < 2:
            return function(items)
        return [result for part in ctx.map(function, items) for result in part]

    return in_pool if ctx.cores > 1 else in_process
