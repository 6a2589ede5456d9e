"""The shared objects of this machine's running tasks, found from outside, so that tasks pay nothing for it."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import psutil

from fedsched.worker.local import processes

Owner = TypeVar("Owner")


def shared_objects(logs: Mapping[Path, Owner]) -> list[tuple[Owner, int, int]]:
    """Each object's owner, number and bytes. A task's processes are those that print to its log."""
    owners = {str(log.resolve()): owner for log, owner in logs.items()}
    found = {}
    for process in psutil.Process().children(recursive=True) if owners else ():
        with suppress(OSError):
            if (owner := owners.get(str(Path(f"/proc/{process.pid}/fd/1").readlink()))) is not None:
                for file in processes.memory_files(process.pid, "fedsched-object"):
                    found[file.st_ino] = (owner, file.st_ino, file.st_size)
    return list(found.values())
