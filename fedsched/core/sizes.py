"""Amounts of memory as users write and read them."""

import re
from decimal import Decimal

_UNIT_BYTES = {"TB": 10**12, "GB": 10**9, "MB": 10**6, "TiB": 2**40, "GiB": 2**30, "MiB": 2**20}
SIZE_BYTES_MIN = 10**6
SIZE_BYTES_MAX = 10**15


def parse_size(value: object) -> int:
    """Bytes, from `500MB`, `2GB` or `1.5GiB`."""
    units = {name.lower(): size for name, size in _UNIT_BYTES.items()}
    match = re.fullmatch(r"([0-9]{1,20}(?:\.[0-9]{1,20})?) ?([a-z]+)", str(value).strip().lower())
    if match is None or match[2] not in units:
        raise ValueError(f"{value!r} is not a size; write it like 500MB, 2GB or 1.5GiB")
    size = int(Decimal(match[1]) * units[match[2]])
    if not SIZE_BYTES_MIN <= size <= SIZE_BYTES_MAX:
        raise ValueError(f"{value!r} is not between 1MB and 1000TB")
    return size


def format_size(size_bytes: int) -> str:
    for name, unit in sorted(_UNIT_BYTES.items(), key=lambda item: -item[1]):
        if size_bytes % unit == 0:
            return f"{size_bytes // unit}{name}"
    return f"{size_bytes / 10**6:.0f}MB"
