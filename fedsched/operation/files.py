"""Shares, measures and checks the files that the database refers to."""

import hashlib
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel

from fedsched.files import link_or_copy, sync


class Checksum(BaseModel, frozen=True):
    """A file's size in bytes, and the digest of its content."""

    size: int
    sha256: str

    @classmethod
    def of(cls, file: Path) -> "Checksum":
        with file.open("rb") as stream:
            return cls(sha256=hashlib.file_digest(stream, "sha256").hexdigest(), size=stream.tell())


def damage(file: Path, expected: Checksum | None) -> str | None:
    """`missing` or `damaged`, or None if the file is whole. With nothing expected, any content will do."""
    try:
        return None if expected in (None, Checksum.of(file)) else "damaged"
    except FileNotFoundError:
        return "missing"


def share(source: Path, target: Path, durable: bool = True) -> None:
    """Hard-links an immutable file, so that deleting either name leaves the other."""
    target.parent.mkdir(parents=True, exist_ok=True)
    target.unlink(missing_ok=True)
    if not link_or_copy(source, target):
        sync(target)
    if durable:
        sync(target.parent, target.parent.parent)


def measure(folder: Path) -> tuple[int, int]:
    """How many files a folder holds, and their bytes."""
    sizes = []
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(FileNotFoundError):  # It is being deleted.
                sizes.append(Path(parent, name).stat().st_size)
    return len(sizes), sum(sizes)


def own_bytes(files: Iterable[Path]) -> int:
    """The bytes of those files that have no other hard link."""
    return sum(status.st_size for file in files if file.exists() and (status := file.stat()).st_nlink == 1)
