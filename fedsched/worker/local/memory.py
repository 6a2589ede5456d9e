"""Enforces a step's `memory` limit, by measuring the task from outside.

A resource limit would count each process alone, and address space that is never used. A control group
needs rights that a server seldom has.
"""

import signal
import threading
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from fedsched.core.units import format_size
from fedsched.worker.local import processes

INTERVAL_S = 0.05
# Finding the task's processes scans every process, so it is done less often.
SEARCH_INTERVAL_S = 0.25


def prefer_for_oom_kill(pid: int | str = "self") -> None:
    """Should the machine run out between two measurements, the kernel kills this process's tree first."""
    with suppress(OSError):
        Path(f"/proc/{pid}/oom_score_adj").write_text("1000")


class MemoryWatch:
    """Kills a process and its descendants once they hold more than the limit together."""

    def __init__(self, pid: int, limit_bytes: int) -> None:
        self._pid = pid
        self._limit_bytes = limit_bytes
        self._exceeded = False
        self._over = threading.Event()
        self._thread = threading.Thread(target=self._watch, name="memory-watch", daemon=True)
        self._thread.start()

    def end(self) -> str | None:
        """The task's reason for failing, if it was killed here."""
        self._over.set()
        self._thread.join()
        if not self._exceeded:
            return None
        limit = format_size(self._limit_bytes)
        return f"it used more than its memory limit of {limit}; raise the step's `memory`"

    def _watch(self) -> None:
        pids, search_at_s, pause_s = [self._pid], time.monotonic() + SEARCH_INTERVAL_S, INTERVAL_S
        while not self._over.wait(pause_s):
            began_s = time.thread_time()
            with suppress(OSError, psutil.Error):
                if time.monotonic() >= search_at_s:
                    pids, search_at_s = self._tree(), time.monotonic() + SEARCH_INTERVAL_S
                if _exceeds(pids, self._limit_bytes):
                    self._exceeded = True
                    processes.signal_all(self._tree(), signal.SIGKILL)
                    return
            # However much there is to measure, it takes a tenth of a core at most.
            pause_s = max(INTERVAL_S, 9 * (time.thread_time() - began_s))

    def _tree(self) -> list[int]:
        return processes.Snapshot(self._pid).trees([self._pid])


def _exceeds(pids: Sequence[int], limit_bytes: int) -> bool:
    """Mapped files do not count, since the kernel can drop their pages. Shared pages count once."""
    # An object that no process has read is in no process's figures.
    blocks = {file.st_ino: file.st_blocks for pid in pids for file in processes.memory_files(pid)}
    objects_bytes = 512 * sum(blocks.values())

    def total(private: int, shared: int) -> int:
        return private + max(shared, objects_bytes)  # The mapped part of an object is in both.

    # These figures are cheap, but count a page in every process that shares it.
    rough = _figures(pids, "status")
    if total(rough["RssAnon"] + rough["VmSwap"], rough["RssShmem"]) <= limit_bytes:
        return False
    exact = _figures(pids, "smaps_rollup")
    private = exact.get("Pss_Anon", rough["RssAnon"])  # Linux has it since 5.3.
    return total(private + exact["SwapPss"], exact["Pss_Shmem"]) > limit_bytes


def _figures(pids: Sequence[int], file: str) -> Counter[str]:
    """psutil does not tell shared memory from mapped files, and has no Pss_Anon, Pss_Shmem or SwapPss."""
    sums: Counter[str] = Counter()
    for pid in pids:
        with suppress(OSError):
            for line in Path(f"/proc/{pid}/{file}").read_text(errors="replace").splitlines():
                match line.split():
                    case [name, size, "kB"] if size.isdecimal():
                        sums[name.removesuffix(":")] += int(size) << 10
    return sums
