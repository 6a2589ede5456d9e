"""Expected failures. Each becomes an HTTP status and an exit status in one place."""

from collections.abc import Iterable, Mapping, Sequence
from difflib import get_close_matches
from typing import Any


class FedschedError(Exception):
    """A refusal: `code` is for programs, `message` says what failed, `hint` what to do next.

    `faults` lists the separate mistakes of a job, each as the fields of `core.faults.Fault`.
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
    code = "not_found"


class Conflict(FedschedError):
    """The request does not fit the present state."""

    code = "conflict"


class Unauthenticated(FedschedError):
    code = "unauthenticated"


class Forbidden(FedschedError):
    code = "forbidden"


class TooLarge(FedschedError):
    code = "too_large"


class Unavailable(FedschedError):
    """The database, the disk or a partner cannot serve now. The same request may work later."""

    code = "unavailable"


class StepError(Exception):
    """Fails a task with a reason that partners may read. Keep data values out of its text."""


def suggest(word: str, known: Iterable[str], noun: str = "choices") -> str:
    """A hint for a name that is not known: the nearest one, or else the list."""
    names = sorted(known)
    by_folded = {name.casefold(): name for name in names}
    if close := get_close_matches(word.casefold(), by_folded, n=1, cutoff=0.7):
        return f"Did you mean {by_folded[close[0]]!r}?"
    if not names:
        return f"There are no {noun}."
    return f"The {noun} are: {', '.join(names[:30])}{', …' if len(names) > 30 else ''}."
