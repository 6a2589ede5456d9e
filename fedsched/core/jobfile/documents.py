"""YAML or JSON as plain, bounded values that remember the lines they came from."""

import json
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import date
from functools import cached_property
from numbers import Integral, Real
from typing import Any

from fedsched.core.errors import Invalid
from fedsched.core.protocol.encoding import check_value_count
from fedsched.core.spec.faults import Fault, KeyPath, refusal

MAX_CHARACTERS = 4 * 2**20
# YAML is parsed a hundred times more slowly than JSON.
MAX_YAML_CHARACTERS = 2**20
MAX_VALUES = 200_000
MAX_DEPTH = 32
MAX_FAULTS = 100
_MAX_INTEGER_BITS = 8192

TOO_DEEP = f"Values are nested more than {MAX_DEPTH} deep."
_TOO_LONG_A_NUMBER = "A number has too many digits."
_JSON_TOKEN = re.compile(r'"(?:[^"\\]++|\\.)*+"|[\[\]{},\n]|[^\s\[\]{},:"]+')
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


@dataclass
class Layout:
    """What a text says beyond its values."""

    lines: dict[KeyPath, int] = field(default_factory=dict)
    numbers: dict[KeyPath, str] = field(default_factory=dict)  # As they were written.
    problems: list[tuple[KeyPath, int, str]] = field(default_factory=list)


class Unreadable(Exception):
    """Reading cannot go on."""

    def __init__(self, message: str, hint: str = "", line: int | None = None) -> None:
        self.fault = Fault(message=message, hint=hint, line=line)


class Budget:
    """Bounds a walk, in which aliases and shared objects count each time that they are met."""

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


class Document:
    def __init__(self, file: str, json_text: str = "") -> None:
        self.file = file
        self.value: Any = None
        self._json_text = json_text

    @cached_property
    def layout(self) -> Layout:
        """Worked out on demand for JSON, since a sound file never needs it."""
        return _json_layout(self._json_text)

    def place(self, fault: Fault, path: KeyPath) -> Fault:
        """The fault at `path` of this file, on the line of the nearest key that the file has."""
        lines = self.layout.lines
        line = next((lines[path[:n]] for n in range(len(path), -1, -1) if path[:n] in lines), None)
        return fault.model_copy(update={"file": self.file, "line": line, "key": key_text(path)})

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
        document = _parse(source, file) if isinstance(source, str) else _wrap(source, file)
        problems: list[tuple[KeyPath, str]] = []
        document.value = _plain(document.value, (), Budget(), problems)
    except Unreadable as error:
        raise refusal([error.fault.model_copy(update={"file": file})]) from None
    faults = [document.fault(path, message) for path, message in problems[:MAX_FAULTS]]
    if "layout" in vars(document):
        for path, line, message in document.layout.problems[:MAX_FAULTS]:
            faults.append(Fault(message=message, file=file, line=line, key=key_text(path)))
    if faults:
        raise refusal(sorted(faults, key=lambda fault: fault.line or 0))
    return document


def _wrap(value: object, file: str, layout: Layout | None = None) -> Document:
    document = Document(file)
    document.value = value
    document.layout = layout or Layout()
    return document


def _parse(text: str, file: str) -> Document:
    if len(text) > MAX_CHARACTERS:
        raise Unreadable(f"The file has more than {MAX_CHARACTERS:,} characters.", "Keep data in a table.")
    text = text.removeprefix("\ufeff")
    try:
        check_value_count(text.encode(errors="replace"), "The file")
        return _parse_json(text, file)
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
        raise Unreadable(_TOO_LONG_A_NUMBER) from None
    # YAML would read some broken JSON, such as a missing value, as something that was not meant.
    if file.endswith(".json") and text.lstrip().startswith("{"):
        raise not_json

    from fedsched.core.jobfile.yaml_text import parse_yaml  # Importing ruamel takes longer than a JSON job.

    try:
        value, layout = parse_yaml(text)
    except Unreadable:
        if re.match(r'\s*\{\s*"', text):
            raise not_json from None
        raise
    return _wrap(value, file, layout)


def _parse_json(text: str, file: str) -> Document:
    repeated = False

    def mapping(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        nonlocal repeated
        made = dict(pairs)
        repeated |= len(made) < len(pairs)
        return made

    document = Document(file, text)
    document.value = json.loads(text, object_pairs_hook=mapping)
    if repeated:
        document.layout = _json_layout(text)
    return document


def _json_layout(text: str) -> Layout:
    """`text` is valid JSON, or empty."""
    layout, budget, line = Layout(), Budget(), 1
    path: list[str | int] = []
    keys_seen: list[dict[str, int]] = []
    key_is_next = False
    for match in _JSON_TOKEN.finditer(text):
        token = match[0]
        if token == "\n":
            line += 1
        elif token in ("]", "}"):
            path.pop()
            keys_seen.pop()
            key_is_next = False
        elif token == ",":
            if isinstance(path[-1], int):
                path[-1] += 1
            else:
                key_is_next = True
        elif key_is_next:
            path[-1] = key = json.loads(token)
            if key in keys_seen[-1]:
                layout.problems.append((tuple(path), line, repeated_key(keys_seen[-1][key])))
            layout.lines[tuple(path)] = keys_seen[-1][key] = line
            key_is_next = False
        else:
            budget.spend(tuple(path), None, line)
            layout.lines.setdefault(tuple(path), line)
            if token in ("[", "{"):
                key_is_next = token == "{"
                path.append("" if key_is_next else 0)
                keys_seen.append({})
            elif token[0] in "-0123456789":
                layout.numbers[tuple(path)] = token
    return layout


def repeated_key(first_line: int) -> str:
    return f"This key is already set on line {first_line}. Keep one of the two."


def scalar_problem(value: object) -> str | None:
    """Why a value could not be stored and sent as it is."""
    if isinstance(value, str) and not value.isascii() and _SURROGATE.search(value):
        return "This text holds half of a Unicode surrogate pair. Write the character itself."
    if isinstance(value, float) and not math.isfinite(value):
        return "A number must be finite: NaN and infinity are not allowed."
    if isinstance(value, int) and value.bit_length() > _MAX_INTEGER_BITS:
        return _TOO_LONG_A_NUMBER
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
