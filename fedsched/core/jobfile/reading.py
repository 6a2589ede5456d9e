"""Checking a document's shape while gathering every fault, for both kinds of job file."""

import re
from collections.abc import Collection
from difflib import get_close_matches
from typing import Any

from fedsched.core.errors import suggest
from fedsched.core.jobfile.documents import MAX_FAULTS, Document, describe
from fedsched.core.names import ID_PATTERN, NAME_PATTERN
from fedsched.core.sizes import parse_size
from fedsched.core.spec.faults import Fault, KeyPath, refusal
from fedsched.core.units import parse_duration


class Reading:
    """Each check returns the value if it is sound. If not, it records a fault and returns a blank."""

    def __init__(self, document: Document) -> None:
        self.document = document
        self.faults: list[Fault] = []
        self.notes: list[Fault] = []
        self._reported: set[tuple[bool, KeyPath]] = set()

    def fault(self, path: KeyPath, message: str, hint: str = "") -> None:
        """One for each place: any further ones there follow from the first."""
        if (True, path) not in self._reported:
            self._reported.add((True, path))
            self.faults.append(self.document.fault(path, message, hint))
        if len(self.faults) >= MAX_FAULTS:
            raise refusal(self.faults)

    def note(self, path: KeyPath, message: str, hint: str = "") -> None:
        if (False, path) not in self._reported and len(self.notes) < MAX_FAULTS:
            self._reported.add((False, path))
            self.notes.append(self.document.fault(path, message, hint))

    def expected(self, path: KeyPath, value: Any, what: str) -> None:
        if value is not None:
            self.fault(path, f"This must be {what}, not {describe(value)}.")
        elif path:
            self.fault(path, f"{describe(path[-1])} is missing or empty.", f"It must be {what}.")
        else:
            self.fault(path, "The file is empty.", f"It must be {what}.")

    def unknown_key(self, path: KeyPath, known: Collection[str]) -> None:
        self.fault(path, f"{describe(path[-1])} is not a key here.", suggest(str(path[-1]), known, "keys"))

    def mapping(self, path: KeyPath, value: Any, what: str, *, required: bool = False) -> dict[str, Any]:
        if isinstance(value, dict) and (value or not required):
            return value
        if value is not None or required:
            self.expected(path, value, what)
        return {}

    def keys(self, path: KeyPath, section: dict[str, Any], known: Collection[str]) -> dict[str, Any]:
        """A misspelt key is read as the one that was meant, so that it causes one fault and not many."""
        kept = {key: value for key, value in section.items() if key in known}
        for key in section:
            if key not in known:
                self.unknown_key((*path, key), known)
                for meant in get_close_matches(key.casefold(), known, n=1, cutoff=0.7):
                    if meant not in kept:
                        kept[meant] = section[key]
                        self._reported.add((True, (*path, meant)))
        return kept

    def items(self, path: KeyPath, value: Any) -> list[tuple[KeyPath, Any]]:
        """A list's items with their paths. A single value stands for a list of one."""
        if isinstance(value, list):
            return [((*path, n), item) for n, item in enumerate(value)]
        return [] if value is None else [(path, value)]

    def text(self, path: KeyPath, value: Any, what: str, pattern: str = r"(?s).{1,200}") -> str | None:
        text = self.document.as_text(path, value)
        if isinstance(text, str) and re.fullmatch(pattern, text):
            return text
        self.expected(path, value, what)
        return None

    def name(self, path: KeyPath, value: Any, noun: str) -> str | None:
        return self.text(path, value, f"{noun}'s name (up to 64 letters, digits, _ and -)", NAME_PATTERN)

    def id(self, path: KeyPath, value: Any, noun: str = "a party") -> str | None:
        return self.text(path, value, f"{noun}'s id (up to 64 letters, digits, _, . and -)", ID_PATTERN)

    def user(self, path: KeyPath, value: Any) -> str | None:
        return self.text(path, value, "a user's name of up to 200 characters", r"(?s).{0,200}")

    def integer(self, path: KeyPath, value: Any, least: int, most: int) -> int | None:
        if type(value) is int and least <= value <= most:
            return value
        self.expected(path, value, f"a whole number from {least} to {most}")
        return None

    def boolean(self, path: KeyPath, value: Any) -> bool | None:
        if isinstance(value, bool):
            return value
        self.expected(path, value, "true or false")
        return None

    def duration(self, path: KeyPath, value: Any) -> float | None:
        try:
            # Milliseconds are the finest unit, and keep the stored number free of an exponent.
            return round(parse_duration(value), 3)
        except ValueError:
            self.expected(path, value, "a duration such as 90, 90s, 10m, 2h or 30d, of at most 100 years")
            return None

    def size(self, path: KeyPath, value: Any) -> int | None:
        try:
            return parse_size(value)
        except ValueError:
            self.expected(path, value, "a size such as 500MB, 2GB or 1.5GiB, from 1MB to 1000TB")
            return None

    def parties(self, path: KeyPath, value: Any) -> dict[str, list[str]]:
        """Empty if any part is unsound, since every later check would be misled by the rest."""
        what = "a mapping of roles to party ids, such as {guest: [9999], host: [10000]}"
        parties, sound = {}, True
        for role, listed in self.mapping(path, value, what, required=True).items():
            ids = [self.id(*item) for item in self.items((*path, role), listed)]
            sound &= self.name((*path, role), role, "a role") is not None and None not in ids
            parties[role] = [party for party in ids if party]
        return parties if sound else {}


def present(**fields: Any) -> dict[str, Any]:
    """The fields that have a value; the others keep the spec's defaults."""
    return {key: value for key, value in fields.items() if value is not None}
