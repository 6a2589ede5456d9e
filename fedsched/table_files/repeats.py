"""Finds repeated ids among more rows than fit in memory."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

HASHES_IN_MEMORY = 1 << 18
BUCKET_STARTS = np.arange(-127, 128, dtype=np.int64) << 56


class RepeatFinder:
    """Spills each row's number and a 128-bit hash of its id to files that are small enough to sort."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._pending = [np.empty((0, 3), np.int64)]
        self._held = 0

    def add(self, ids: pa.Array, first_row: int) -> None:
        values = ids.to_pylist()
        halves = [np.fromiter(map(hash, half), np.int64) for half in (values, (v + "\0" for v in values))]
        self._pending.append(np.column_stack([*halves, np.arange(first_row, first_row + len(ids))]))
        self._held += len(ids)
        if self._held >= HASHES_IN_MEMORY:
            self._spill()

    def pairs(self) -> Iterator[NDArray[Any]]:
        """Each row whose id comes again, with the next row that has it. Rows count from 0."""
        if any(self._folder.glob("hashes-*")):
            self._spill()
        spilled = (np.fromfile(file, np.int64).reshape(-1, 3) for file in self._folder.glob("hashes-*"))
        for entries in map(_sorted, [np.concatenate(self._pending)] if self._held else spilled):
            again = np.flatnonzero((entries[1:, :2] == entries[:-1, :2]).all(axis=1))
            if len(again):
                yield np.column_stack([entries[again, 2], entries[again + 1, 2]])

    def _spill(self) -> None:
        entries = _sorted(np.concatenate(self._pending))
        self._pending, self._held = self._pending[:1], 0
        for number, part in enumerate(np.split(entries, np.searchsorted(entries[:, 0], BUCKET_STARTS))):
            with (self._folder / f"hashes-{number}").open("ab") as bucket:
                bucket.write(part.tobytes())


def _sorted(entries: NDArray[Any]) -> NDArray[Any]:
    return entries[np.argsort(entries[:, 0], kind="stable")]
