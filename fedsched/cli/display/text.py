"""Values as plain text. Names, reasons and logs come from users and partners, and must stay text."""

import json
import re
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any

from fedsched.core.text import printable as printable


def cell(value: Any) -> str:
    """Any JSON value, on one line."""
    if value is None or value in ("", [], {}):
        return "-"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:.6g}"
    if isinstance(value, Mapping):
        return "; ".join(f"{cell(key)}: {_nested(item)}" for key, item in value.items())
    if isinstance(value, list):
        return ", ".join(_nested(item) for item in value)
    return printable(str(value))


def _nested(value: Any) -> str:
    return printable(json.dumps(value, ensure_ascii=False)) if isinstance(value, Mapping) else cell(value)


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    """Lines in columns. Nothing is cut or wrapped, so that an id can be copied and a line searched."""
    widths = [max(map(_width, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join(
            text + " " * (width - _width(text)) for text, width in zip(row, widths, strict=True)
        ).rstrip()
        for row in rows
    ]


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(1 + (unicodedata.east_asian_width(c) in "WF") for c in text if not unicodedata.combining(c))


def moment(rfc3339: str | None) -> str | None:
    """The time without its fraction of a second."""
    return rfc3339 and re.sub(r"\.\d+", "", rfc3339)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def size(size_bytes: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if size_bytes < 999.5:
            return f"{size_bytes:.3g} {unit}"
        size_bytes /= 1000
    return f"{size_bytes:.1f} TB"
