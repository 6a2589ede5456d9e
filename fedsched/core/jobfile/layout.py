"""Records the line of each key in a file, and finds those lines in JSON text."""

import json
import re
from dataclasses import dataclass, field

from fedsched.core.spec.faults import KeyPath
from fedsched.core.spec.values import Budget

_JSON_TOKEN = re.compile(r'"(?:[^"\\]++|\\.)*+"|[\[\]{},\n]|[^\s\[\]{},:"]+')


@dataclass
class Layout:
    """Holds what parsing loses: each key's line, each number's spelling, and faults such as repeated keys."""

    lines: dict[KeyPath, int] = field(default_factory=dict)
    numbers: dict[KeyPath, str] = field(default_factory=dict)
    problems: list[tuple[KeyPath, int, str]] = field(default_factory=list)


def json_layout(text: str) -> Layout:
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
