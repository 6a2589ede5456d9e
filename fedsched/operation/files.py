"""Files that must be on disk before the database speaks of them."""

import os
import shutil
from collections.abc import Iterable
from pathlib import Path


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def share(source: Path, target: Path, durable: bool = True) -> None:
    """Gives an immutable file a second name, so that it stays when either is deleted."""
    target.parent.mkdir(parents=True, exist_ok=True)
    target.unlink(missing_ok=True)
    try:
        target.hardlink_to(source)
    except FileNotFoundError:
        raise
    except OSError:  # This file system has no hard links.
        shutil.copyfile(source, target)
        sync(target)
    if durable:
        sync(target.parent)
        sync(target.parent.parent)


def measure(folder: Path) -> tuple[int, int]:
    """How many files a folder holds, and their bytes."""
    sizes = [path.stat().st_size for path in folder.rglob("*") if path.is_file()]
    return len(sizes), sum(sizes)


def own_bytes(files: Iterable[Path]) -> int:
    """The bytes of those files that are not just another name for an older one."""
    return sum(status.st_size for file in files if file.exists() and (status := file.stat()).st_nlink == 1)
