"""The shared objects of this machine's running tasks, found from outside, so that tasks pay nothing for it."""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import psutil

Owner = TypeVar("Owner")

_OBJECT = "/memfd:fedsched-object"


def shared_objects(logs: Mapping[Path, Owner]) -> list[tuple[Owner, int, int]]:
    """Each object's owner, number and bytes. A task's processes are those that print to its log."""
    owners = {str(log.resolve()): owner for log, owner in logs.items()}
    found = {}
    for process in psutil.Process().children(recursive=True) if owners else ():
        descriptors = Path(f"/proc/{process.pid}/fd")
        with suppress(OSError):
            if (owner := owners.get(str((descriptors / "1").readlink()))) is None:
                continue
            for descriptor in descriptors.iterdir():
                with suppress(OSError):
                    if os.fspath(descriptor.readlink()).startswith(_OBJECT):
                        status = descriptor.stat()
                        found[status.st_ino] = (owner, status.st_ino, status.st_size)
    return list(found.values())
