"""Finds repeated ids among more rows than fit in memory."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

HASHES_IN_MEMORY = 1 << 20
SUSPECTS_MAX = 1000
BUCKET_STARTS = np.arange(1, 256, dtype=np.uint64) << np.uint64(56)


def _hashes(ids: pa.Array) -> NDArray[np.uint64]:
    return np.fromiter(map(hash, ids.to_pylist()), np.int64, len(ids)).view(np.uint64)


class RepeatFinder:
    """Finds repeats by spilling the ids' hashes to files small enough to sort, then comparing ids whose hashes match."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._pending: list[NDArray[np.uint64]] = []
        self._suspects: list[int] = []
        self._spilled = False
        self.repeats = 0

    def add(self, ids: pa.Array) -> None:
        self._pending.append(_hashes(ids))
        if sum(map(len, self._pending)) >= HASHES_IN_MEMORY:
            self._spill()

    def find(self, ids_again: Iterable[pa.Array]) -> tuple[str, int, int] | None:
        """A repeated id and two of its rows, from 0. `ids_again` is read only if there is a suspect."""
        if self._spilled:
            self._spill()
            for bucket in sorted(self._folder.glob("hashes-*")):
                self._distinct(np.fromfile(bucket, np.uint64))
        elif self._pending:
            self._distinct(np.concatenate(self._pending))
        if not self._suspects:
            return None
        suspects = np.array(self._suspects, np.uint64)
        first_rows: dict[str, int] = {}
        start = 0
        for ids in ids_again:
            for index in np.flatnonzero(np.isin(_hashes(ids), suspects)).tolist():
                value = ids[index].as_py()
                if value in first_rows:
                    return value, first_rows[value], start + index
                first_rows[value] = start + index
            start += len(ids)
        return None

    def _distinct(self, hashes: NDArray[np.uint64]) -> NDArray[np.uint64]:
        hashes.sort()
        again = np.flatnonzero(hashes[1:] == hashes[:-1])
        self.repeats += len(again)
        self._suspects += hashes[again[: SUSPECTS_MAX - len(self._suspects)]].tolist()
        return np.delete(hashes, again)

    def _spill(self) -> None:
        if not self._pending:
            return
        hashes = self._distinct(np.concatenate(self._pending))
        self._pending, self._spilled = [], True
        for number, part in enumerate(np.split(hashes, np.searchsorted(hashes, BUCKET_STARTS))):
            with (self._folder / f"hashes-{number}").open("ab") as bucket:
                bucket.write(part.tobytes())
