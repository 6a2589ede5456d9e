"""Files as they cross between the server's machine and a node: in chunks, so memory stays bounded."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

CHUNK_BYTES = 4 << 20
# Small messages ride on the call that announces them, up to this much a call, which halves their delay.
INLINE_BYTES_MAX = 64 << 10

Stamp = tuple[int, int, int]


def read_chunk(file: Path, offset: int) -> bytes:
    """A chunk that is not full is the last."""
    with file.open("rb") as source:
        source.seek(offset)
        return source.read(CHUNK_BYTES)


def stamp(file: Path) -> Stamp:
    stat = file.stat()
    return stat.st_ino, stat.st_size, stat.st_ctime_ns


def stamps(folder: Path) -> dict[str, Stamp]:
    """Of the files in and below a folder, but for hidden ones and bytecode, by their relative paths."""
    found = {}
    for file in _below(folder):
        with suppress(OSError):
            if file.is_file() and os.access(file, os.R_OK):
                found[str(file.relative_to(folder))] = stamp(file)
    return found


def _below(folder: Path) -> Iterator[Path]:
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if name[0] != "." and name != "__pycache__"]
        yield from (Path(parent, name) for name in names if name[0] != ".")


def names(folder: Path) -> set[str]:
    try:
        return {file.name for file in folder.iterdir()}
    except FileNotFoundError:
        return set()
