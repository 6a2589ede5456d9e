"""Parses and formats durations, sizes and times."""

import re
from datetime import UTC, datetime, tzinfo
from decimal import Decimal

DURATION_PATTERN = r"([0-9]+(?:\.[0-9]+)?) ?(ms|[smhd])?"
_UNIT_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_LONGEST_SECONDS = 100 * 365 * 86400


def parse_duration(value: object) -> float:
    """Seconds, from `90`, `90s`, `10m`, `2h` or `30d`."""
    match = re.fullmatch(DURATION_PATTERN, str(value).strip())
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


def parse_size(value: object) -> int:
    """Bytes, from `500MB`, `2GB`, `1.5GiB` or a number of bytes."""
    from pydantic import ByteSize  # Not at the top, which would slow the start of every command.

    # ByteSize's own parser ignores trailing text, and its floats make 4.1GB a byte short.
    match = re.fullmatch(r"([0-9]{1,20}(?:\.[0-9]{1,20})?) ?([a-z]*b)?", str(value).strip().lower())
    if match is None or (unit := ByteSize.byte_sizes.get(match[2] or "b")) is None:
        raise ValueError(f"{value!r} is not a size; write it like 500MB, 2GB or 1.5GiB")
    return int(Decimal(match[1]) * Decimal(unit))


def format_size(size_bytes: int) -> str:
    """In the largest unit that divides it, which is how its author is likely to have written it."""
    units = ("TiB", "TB", "GiB", "GB", "MiB")
    unit = next((unit for unit in units if size_bytes % parse_size(f"1{unit}") == 0), "MB")
    return f"{size_bytes / parse_size(f'1{unit}'):.0f}{unit}"


def rfc3339(at_ms: int) -> str:
    return datetime.fromtimestamp(at_ms / 1000, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def clock_time(at_ms: int) -> str:
    return datetime.fromtimestamp(at_ms / 1000, UTC).strftime("%H:%M:%S UTC")


def parse_moment(text: str, now_ms: int, zone: tzinfo = UTC) -> int:
    """Epoch milliseconds, from an RFC 3339 time or date (in `zone` unless it says), or a duration ago."""
    try:
        return now_ms - int(parse_duration(text) * 1000)
    except ValueError:
        pass
    try:
        moment = datetime.fromisoformat(text)
        return int(moment.replace(tzinfo=moment.tzinfo or zone).timestamp() * 1000)
    except (ValueError, OverflowError):
        raise ValueError(
            f"{text[:100]!r} is not a time; write it like 2025-03-01, 2025-03-01T14:00:00Z or 7d"
        ) from None
