"""Lays jobs out as a table with a row for each, within the terminal's width."""

import shutil
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Any

from fedsched.cli.display.output import Record
from fedsched.cli.display.text import aligned, cell
from fedsched.core.errors import Invalid, suggest

_FACTS = ("name", "status", "pipeline")
_CELL_MAX = 24


def sort(jobs: Sequence[Record], key: str, lowest_first: bool) -> list[Record]:
    """By a metric or a numeric parameter. Jobs without a value come last."""
    numeric = [name for name, values in _columns(jobs).items() if any(map(_is_number, values))]
    if key not in numeric:
        raise Invalid(f"No job has a number for {key!r}.", suggest(key, numeric, "columns with numbers"))
    sign = 1 if lowest_first else -1
    pairs = zip(_columns(jobs)[key], jobs, strict=True)
    return [job for _, job in sorted(pairs, key=lambda p: (0, sign * p[0]) if _is_number(p[0]) else (1, 0))]


def table(
    jobs: Sequence[Record], chosen: Sequence[str] = (), first: str | None = None
) -> tuple[str, list[str]]:
    """The text, and the columns for which there was no room. Columns that were `chosen` are never left out."""
    columns = _columns(jobs)
    if chosen:
        names = [name for pattern in chosen for name in _matching(pattern, list(columns))]
        return "\n".join(_lines(jobs, columns, list(dict.fromkeys(names)), None)), []
    differ = [name for name, values in columns.items() if any(value != values[0] for value in values)]
    params = [name for name in columns if name in jobs[0]["params"]]
    metrics = [name for name in columns if name not in (*_FACTS, *params)]
    # In the order of their claim to room. A job's last steps hold its verdict, so their metrics come first.
    steps = list(dict.fromkeys(name.partition(".")[0] for name in metrics))
    metrics.sort(key=lambda name: (name not in differ, -steps.index(name.partition(".")[0])))
    leading = [first] if first else metrics[:1]
    facts = [name for name in _FACTS if name in differ]
    wanted = list(dict.fromkeys([*leading, "status", *params, *facts, *metrics]))
    order, width = (
        list(dict.fromkeys([*_FACTS, *params, *leading, *metrics])),
        shutil.get_terminal_size().columns,
    )
    shown: list[str] = []
    used = max(len(job["job_id"]) for job in jobs)
    for name in wanted:
        needed = 2 + max(map(len, [cell(name), *(_cut(value, _CELL_MAX) for value in columns[name])]))
        if not shown or used + needed <= width:
            shown.append(name)
            used += needed
    lines = _lines(jobs, columns, sorted(shown, key=order.index), _CELL_MAX)
    return "\n".join(lines), [name for name in wanted if name not in shown]


def _columns(jobs: Sequence[Record]) -> dict[str, list[Any]]:
    columns = {name: [job[name] for job in jobs] for name in _FACTS}
    for group in ("params", "metrics"):
        for key in dict.fromkeys(key for job in jobs for key in job[group]):
            # A parameter may be called `name`, or as a metric is.
            columns[f"{group}.{key}" if key in columns else key] = [job[group].get(key) for job in jobs]
    return columns


def _matching(pattern: str, names: list[str]) -> list[str]:
    if found := [name for name in names if name == pattern or fnmatchcase(name, pattern)]:
        return found
    raise Invalid(f"The comparison has no column {pattern!r}.", suggest(pattern, names, "columns"))


def _lines(
    jobs: Sequence[Record], columns: dict[str, list[Any]], names: list[str], most: int | None
) -> list[str]:
    head = ["JOB ID", *(name.upper() if name in _FACTS else cell(name) for name in names)]
    rows = [
        [job["job_id"], *(_cut(columns[name][row], most) for name in names)] for row, job in enumerate(jobs)
    ]
    return aligned([head, *rows])


def _cut(value: Any, most: int | None) -> str:
    text = cell(value)
    return text if most is None or len(text) <= most else f"{text[: most // 2 - 1]}…{text[-most // 2 :]}"


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)
