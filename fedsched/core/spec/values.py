"""Checks that values are plain JSON within the limits of a job, and shows them in messages."""

import json
import math
import re
from collections.abc import Callable, Mapping, Sequence
from datetime import date
from numbers import Integral, Real
from typing import Any

from fedsched.core.errors import Invalid
from fedsched.core.spec.faults import Fault, KeyPath, refusal

MAX_CHARACTERS = 4 * 2**20
MAX_VALUES = 200_000
MAX_DEPTH = 32
MAX_FAULTS = 100
_MAX_INTEGER_BITS = 8192

TOO_DEEP = f"Values are nested more than {MAX_DEPTH} deep."
TOO_LONG_A_NUMBER = "A number has too many digits."
_SURROGATE = re.compile("[\ud800-\udfff]")


def describe(value: object) -> str:
    """A value as a message shows it: short, and in the file's own terms."""
    if isinstance(value, dict):
        return "a mapping" if value else "an empty mapping"
    if isinstance(value, list):
        return "a list" if value else "an empty list"
    text = repr(value) if isinstance(value, str) else json.dumps(value)
    return text if len(text) <= 80 else f"{text[:80]}…"


def key_text(path: KeyPath) -> str | None:
    parts = (f"[{part}]" if isinstance(part, int) else f".{_printable(part)}" for part in path)
    return "".join(parts).removeprefix(".") or None


def _printable(key: str) -> str:
    return key if key.isprintable() and 0 < len(key) <= 130 else describe(key)


class Unreadable(Exception):
    """Stops the reading of a file at a fault that leaves the rest unreadable."""

    def __init__(self, message: str, hint: str = "", line: int | None = None) -> None:
        self.fault = Fault(message=message, hint=hint, line=line)

    def refusal(self, file: str) -> Invalid:
        return refusal([self.fault.model_copy(update={"file": file})])


class Budget:
    """Counts values and characters against the limits. An alias counts each time that it is used."""

    def __init__(self) -> None:
        self._values = self._characters = 0

    def spend(self, path: KeyPath, value: object, line: int | None = None) -> None:
        self._values += 1
        self._characters += len(value) if isinstance(value, str) else 0
        self._characters += len(path[-1]) if path and isinstance(path[-1], str) else 0
        check_bounds(len(path), self._values, self._characters, line)


def check_bounds(depth: int, values: int, characters: int, line: int | None) -> None:
    if depth > MAX_DEPTH:
        raise Unreadable(TOO_DEEP, "Flatten them, and let no value contain itself.", line)
    if values > MAX_VALUES or characters > MAX_CHARACTERS:
        raise Unreadable(
            f"There are more than {MAX_VALUES:,} values or {MAX_CHARACTERS:,} characters, "
            "counting each use of an alias.",
            "Keep bulk data in a table.",
            line,
        )


def plain_copy(
    value: Any,
    file: str,
    line_of: Callable[[KeyPath], int | None] = lambda path: None,
    found: Sequence[Fault] = (),
) -> Any:
    """Copies values, refusing what JSON could not carry to another party unchanged, along with `found`."""
    problems: list[tuple[KeyPath, str]] = []
    try:
        value = _plain(value, (), Budget(), problems)
    except Unreadable as error:
        raise error.refusal(file) from None
    faults = [Fault(message=m, file=file, line=line_of(p), key=key_text(p)) for p, m in problems[:MAX_FAULTS]]
    if faults or found:
        raise refusal(sorted([*faults, *found], key=lambda fault: fault.line or 0))
    return value


def scalar_problem(value: object) -> str | None:
    """Why a value could not be stored and sent as it is."""
    if isinstance(value, str) and not value.isascii() and _SURROGATE.search(value):
        return "This text holds half of a Unicode surrogate pair. Write the character itself."
    if isinstance(value, float) and not math.isfinite(value):
        return "A number must be finite: NaN and infinity are not allowed."
    if isinstance(value, int) and value.bit_length() > _MAX_INTEGER_BITS:
        return TOO_LONG_A_NUMBER
    return None


def _plain(value: Any, path: KeyPath, budget: Budget, problems: list[tuple[KeyPath, str]]) -> Any:
    budget.spend(path, value)
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, str):
        value = str.__str__(value)
    elif isinstance(value, Mapping):
        made = {}
        for key, item in value.items():
            if problem := scalar_problem(key):
                problems.append((path, problem))
            elif not isinstance(key, str | Integral):
                problems.append((path, f"A key must be text, not a {type(key).__name__}."))
            elif (name := str.__str__(key) if isinstance(key, str) else str(key)) in made:
                problems.append(((*path, name), "This key is set twice: as a number and as text."))
            else:
                made[name] = _plain(item, (*path, name), budget, problems)
        return made
    elif isinstance(value, list | tuple):
        return [_plain(item, (*path, n), budget, problems) for n, item in enumerate(value)]
    elif isinstance(value, Real):
        value = int(value) if isinstance(value, Integral) else float(value)
    elif isinstance(value, date):
        value = value.isoformat()
    else:
        kinds = "text, numbers, true, false, null, lists and mappings"
        problems.append((path, f"A job cannot hold a {type(value).__name__}, only {kinds}."))
    if problem := scalar_problem(value):
        problems.append((path, problem))
    return value
