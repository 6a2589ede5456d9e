"""Checks a document's values and collects every fault, for job files and for FATE's files."""

import re
from collections.abc import Collection
from difflib import get_close_matches
from typing import Any

from pydantic import ValidationError

from fedsched.core.errors import suggest
from fedsched.core.jobfile.documents import Document
from fedsched.core.jobfile.schema import Shape
from fedsched.core.names import ID_PATTERN, NAME_PATTERN
from fedsched.core.spec.faults import Fault, KeyPath, refusal
from fedsched.core.spec.spec import id_of, name_of
from fedsched.core.spec.values import MAX_FAULTS, describe


class Reading:
    """Collects a document's faults. Each check returns a valid value, or records a fault and returns a blank."""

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
        return self.text(path, value, name_of(noun).what, NAME_PATTERN)

    def id(self, path: KeyPath, value: Any, noun: str = "a party") -> str | None:
        return self.text(path, value, id_of(noun).what, ID_PATTERN)

    def read(self, path: KeyPath, value: Any, shape: Shape) -> Any:
        """Checks a value against a type of the job spec. None if it is of no use."""
        if shape.kind is dict:
            return self._entries(path, value, shape)
        if shape.kind is list:
            items = [self.read(*item, shape.parts[0]) for item in self.items(path, value)]
            return None if None in items else items
        given = self.document.as_text(path, value) if shape.kind is str else value
        try:
            return shape.adapter.validate_python(given, strict=True)
        except ValidationError:
            self.expected(path, value, shape.what)
            return None

    def _entries(self, path: KeyPath, value: Any, shape: Shape) -> dict[str, Any] | None:
        """Faulty entries are left out. A required mapping is all or nothing, or it would mislead later checks."""
        given = self.mapping(path, value, shape.what, required=shape.required)
        if not shape.parts:
            return given
        entries, whole = {}, bool(given)
        for written, item in given.items():
            here = (*path, written)
            key = self.read(here, self._key(here, written, shape.parts[0]), shape.parts[0])
            if key in entries and shape.parts[1].kind is dict:
                self.fault(here, f"There already are parameters for {key[:130]!r}.")
            if (item := self.read(here, item, shape.parts[1])) is None or key is None:
                whole = False
            elif item != "":  # An empty user is the same as none.
                entries[key] = item
        return entries if whole or not shape.required else None

    def _key(self, path: KeyPath, written: str, shape: Shape) -> Any:
        """A mapping's key as it is to be checked. Job files may have a placeholder there."""
        return written
