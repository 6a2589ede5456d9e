"""Finding and ending whole process trees, on Linux.

A subreaper inherits its orphaned descendants, so a process that leaves its group or forks twice is still
found below it.
"""

import ctypes
import os
import signal
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
_prctl = ctypes.CDLL(None, use_errno=True).prctl
_prctl.argtypes = (ctypes.c_int, *[ctypes.c_ulong] * 4)


def become_subreaper() -> None:
    _set(_PR_SET_CHILD_SUBREAPER, 1)


def die_with(parent_pid: int) -> None:
    _set(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != parent_pid:
        os._exit(1)


def _set(option: int, value: int) -> None:
    if _prctl(option, value, 0, 0, 0):
        raise OSError(ctypes.get_errno(), "prctl failed")


def has_children() -> bool:
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True


class Snapshot:
    """Who is whose child now. It reads all of /proc, so a task that ends tidily never needs one."""

    def __init__(self) -> None:
        self.children: dict[int, list[int]] = defaultdict(list)
        self.sessions: dict[int, int] = {}
        for entry in Path("/proc").iterdir():
            if entry.name.isdigit():
                with suppress(OSError, ValueError):
                    _, parent, _, session = (entry / "stat").read_bytes().rpartition(b")")[2].split()[:4]
                    self.children[int(parent)].append(int(entry.name))
                    self.sessions[int(entry.name)] = int(session)

    def trees(self, roots: Iterable[int]) -> list[int]:
        """The roots and their descendants, parents first."""
        found = list(roots)
        for pid in found:
            found += self.children[pid]
        return found


def signal_all(pids: Iterable[int], number: signal.Signals) -> None:
    for pid in pids:
        with suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)


def kill_descendants() -> None:
    """Returns when this subreaper has none left."""
    with suppress(ChildProcessError):
        while has_children():
            snapshot = Snapshot()
            signal_all(snapshot.trees(snapshot.children[os.getpid()]), signal.SIGKILL)
            os.waitpid(-1, 0)
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
