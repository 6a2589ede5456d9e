"""Durations and times as users write and read them."""

import re
from datetime import UTC, datetime

_UNIT_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_LONGEST_SECONDS = 100 * 365 * 86400


def parse_duration(value: object) -> float:
    """Seconds, from `90`, `90s`, `10m`, `2h` or `30d`."""
    match = re.fullmatch(r"([0-9]+(?:\.[0-9]+)?) ?(ms|[smhd])?", str(value).strip())
    if match is None:
        raise ValueError(f"{value!r} is not a duration; write it like 90, 90s, 10m, 2h or 30d")
    seconds = float(match[1]) * _UNIT_SECONDS[match[2] or "s"]
    if seconds > _LONGEST_SECONDS:
        raise ValueError(f"{value!r} is longer than 100 years")
    return seconds


def format_duration(seconds: float) -> str:
    for unit in "dhm":
        if seconds and seconds % _UNIT_SECONDS[unit] == 0:
            return f"{seconds / _UNIT_SECONDS[unit]:.0f}{unit}"
    return f"{seconds:g}s"


def rfc3339(at_ms: int) -> str:
    return datetime.fromtimestamp(at_ms / 1000, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def clock_time(at_ms: int) -> str:
    return datetime.fromtimestamp(at_ms / 1000, UTC).strftime("%H:%M:%S UTC")


def parse_moment(text: str, now_ms: int) -> int:
    """Epoch milliseconds, from an RFC 3339 time or date (UTC unless it says), or a duration ago."""
    try:
        return now_ms - int(parse_duration(text) * 1000)
    except ValueError:
        pass
    try:
        moment = datetime.fromisoformat(text)
        return int(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() * 1000)
    except (ValueError, OverflowError):
        raise ValueError(
            f"{text[:100]!r} is not a time; write it like 2025-03-01, 2025-03-01T14:00:00Z or 7d"
        ) from None
