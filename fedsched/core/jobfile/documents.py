"""Parses a YAML or JSON file into plain values, and maps a key's path back to its line."""

import json
import re
from functools import cached_property
from typing import Any

from fedsched.core.errors import Invalid
from fedsched.core.jobfile.layout import Layout, json_layout
from fedsched.core.protocol.encoding import check_value_count
from fedsched.core.spec.faults import Fault, KeyPath
from fedsched.core.spec.values import (
    MAX_CHARACTERS,
    MAX_FAULTS,
    TOO_DEEP,
    TOO_LONG_A_NUMBER,
    Unreadable,
    key_text,
    plain_copy,
)


class Document:
    """Holds a file's values, and places a fault on the line that it concerns."""

    def __init__(self, file: str, value: Any, layout: Layout | None = None, json_text: str = "") -> None:
        self.file, self.value = file, value
        self._layout, self._json_text = layout, json_text

    @cached_property
    def layout(self) -> Layout:
        """Worked out on demand for JSON, since a sound file never needs it."""
        return self._layout or json_layout(self._json_text)

    def line(self, path: KeyPath) -> int | None:
        """The line of the nearest key that the file has."""
        lines = self.layout.lines
        return next((lines[path[:n]] for n in range(len(path), -1, -1) if path[:n] in lines), None)

    def place(self, fault: Fault, path: KeyPath) -> Fault:
        return fault.model_copy(update={"file": self.file, "line": self.line(path), "key": key_text(path)})

    def fault(self, path: KeyPath, message: str, hint: str = "") -> Fault:
        return self.place(Fault(message=message, hint=hint), path)

    def as_text(self, path: KeyPath, value: Any) -> Any:
        """A number as it was written, so that `007` stays `007`. Other values are unchanged."""
        if type(value) not in (int, float):
            return value
        if self._json_text and isinstance(value, int):
            return str(value)
        return self.layout.numbers.get(path, str(value))


def read_document(source: object, file: str) -> Document:
    """Parses text, or copies values. Refuses what JSON could not carry to another party unchanged."""
    try:
        value, layout, json_text = _parse(source, file) if isinstance(source, str) else (source, None, "")
    except Unreadable as error:
        raise error.refusal(file) from None
    problems = layout.problems[:MAX_FAULTS] if layout else []
    found = [Fault(message=said, file=file, line=line, key=key_text(path)) for path, line, said in problems]
    document = Document(file, value, layout, json_text)
    document.value = plain_copy(value, file, document.line, found)
    return document


def _parse(text: str, file: str) -> tuple[Any, Layout | None, str]:
    """The values, their layout if parsing gave one, and the text if it is JSON."""
    if len(text) > MAX_CHARACTERS:
        raise Unreadable(f"The file has more than {MAX_CHARACTERS:,} characters.", "Keep data in a table.")
    text = text.removeprefix("\ufeff")
    try:
        check_value_count(text.encode(errors="replace"), "The file")
        return _parse_json(text)
    except Invalid as error:
        raise Unreadable(error.message, error.hint) from None
    except json.JSONDecodeError as error:
        not_json = Unreadable(
            f"This is not valid JSON: {error.msg.removesuffix(' at')} (column {error.colno}).",
            line=error.lineno,
        )
    except RecursionError:
        raise Unreadable(TOO_DEEP) from None
    except ValueError:
        raise Unreadable(TOO_LONG_A_NUMBER) from None
    # YAML would read some broken JSON, such as a missing value, as something that was not meant.
    if file.lower().endswith(".json") and text.lstrip().startswith("{"):
        raise not_json

    from fedsched.core.jobfile.yaml_text import parse_yaml  # Importing ruamel takes longer than a JSON job.

    try:
        return *parse_yaml(text), ""
    except Unreadable:
        if re.match(r'\s*\{\s*"', text):
            raise not_json from None
        raise


def _parse_json(text: str) -> tuple[Any, Layout | None, str]:
    repeated = False

    def mapping(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        nonlocal repeated
        made = dict(pairs)
        repeated |= len(made) < len(pairs)
        return made

    value = json.loads(text, object_pairs_hook=mapping)
    return value, json_layout(text) if repeated else None, text
