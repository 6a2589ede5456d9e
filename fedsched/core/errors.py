"""Defines the expected failures. Each becomes an HTTP status and an exit status in one place."""

from collections.abc import Iterable, Mapping, Sequence
from difflib import get_close_matches
from typing import Any


class FedschedError(Exception):
    """Refuses a request: `code` is for programs, `message` says what failed, `hint` what to do next.

    `faults` lists the separate mistakes of a job, each as the fields of `core.spec.faults.Fault`.
    """

    code = "refused"

    def __init__(
        self, message: str, hint: str = "", *, code: str = "", faults: Sequence[Mapping[str, Any]] = ()
    ) -> None:
        super().__init__(f"{message} {hint}".strip())
        self.message = message
        self.hint = hint
        self.code = code or self.code
        self.faults = list(faults)


class Invalid(FedschedError):
    """The request itself is wrong, and would be wrong at any time."""

    code = "invalid"


class NotFound(FedschedError):
    """The request names something that does not exist."""

    code = "not_found"


class Conflict(FedschedError):
    """The request does not fit the present state."""

    code = "conflict"


class Unauthenticated(FedschedError):
    """The caller's token or signature is missing or not valid."""

    code = "unauthenticated"


class Forbidden(FedschedError):
    """The caller is known, and is not allowed to do this."""

    code = "forbidden"


class TooLarge(FedschedError):
    """The request exceeds a limit on size."""

    code = "too_large"


class Unavailable(FedschedError):
    """The database, the disk or a partner cannot serve now. The same request may work later."""

    code = "unavailable"


class StepError(Exception):
    """Fails a task with a reason that partners may read. Keep data values out of its text."""


def closest(word: str, known: Iterable[str]) -> str | None:
    """The known name that a word is probably a misspelling of."""
    by_folded = {name.casefold(): name for name in sorted(known)}
    close = get_close_matches(word.casefold(), by_folded, n=1, cutoff=0.7)
    return by_folded[close[0]] if close else None


def suggest(word: str, known: Iterable[str], noun: str = "choices", *, otherwise: str = "") -> str:
    """A hint for a name that is not known: the closest one, or else `otherwise`, or else the list."""
    names = sorted(known)
    if (meant := closest(word, names)) is not None:
        return f"Did you mean {meant!r}?"
    if otherwise or not names:
        return otherwise or f"There are no {noun}."
    return f"The {noun} are: {', '.join(names[:30])}{', …' if len(names) > 30 else ''}."


def problem_text(problem: Mapping[str, Any]) -> str:
    """What one of pydantic's errors says, in our own validator's words if it came from one."""
    own = problem.get("ctx", {}).get("error") if problem["type"] == "value_error" else None
    return str(problem["msg"] if own is None else own)
