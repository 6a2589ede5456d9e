"""Sums by bin, where one party holds a few whole numbers for each row and another knows each row's bins.

The first calls `encrypt_rows`, the second `by_bin` and `seal`, and the first `unseal`.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from gmpy2 import mpz
from numpy.typing import NDArray

from fedsched.components.crypto import paillier
from fedsched.components.crypto.spreading import Spread


@dataclass(frozen=True)
class Layout:
    """How a row's numbers are packed into one plaintext, each with room for its signed sum over all rows."""

    fields: int
    field_bits: int

    @classmethod
    def of(cls, fields: int, largest: int, rows: int) -> "Layout":
        return cls(fields, (largest * rows).bit_length() + 1)

    @property
    def bits(self) -> int:
        return self.fields * self.field_bits


def encrypt_rows(
    key: paillier.PrivateKey, values: NDArray[np.int64], layout: Layout, spread: Spread
) -> list[int]:
    assert paillier.slots_in(key.n, layout.bits) > 0

    def encrypt(rows: NDArray[np.int64]) -> list[int]:
        n = key.n
        return paillier.encrypt(
            key, (paillier.pack_plain(n, row, layout.field_bits)[0] for row in rows.tolist())
        )

    return spread(encrypt, values)


def by_bin(
    n: int, ciphertexts: Sequence[int], columns: list[tuple[NDArray[Any], int]], spread: Spread
) -> list[list[int]]:
    """Each column is its rows' bins and its number of bins. A row whose bin is negative is left out."""

    def add(some: list[tuple[NDArray[Any], int]]) -> list[list[int]]:
        square, rows = mpz(n) ** 2, list(map(mpz, ciphertexts))
        histograms = []
        for bins, size in some:
            sums = [mpz(1)] * size
            for row, bin_ in zip(rows, bins.tolist(), strict=True):
                if bin_ >= 0:
                    sums[bin_] = sums[bin_] * row % square
            histograms.append(list(map(int, sums)))
        return histograms

    return spread(add, columns)


def add_plain(n: int, sums: Sequence[int], values: NDArray[np.int64], layout: Layout) -> list[int]:
    """Adds a row of numbers to each sum. They stay secret only once the sums are sealed."""
    square = mpz(n) ** 2
    plaintexts = (paillier.pack_plain(n, row, layout.field_bits)[0] for row in values.tolist())
    return [int(each * (1 + mpz(plain) * n) % square) for each, plain in zip(sums, plaintexts, strict=True)]


def seal(n: int, sums: Sequence[int], layout: Layout, spread: Spread) -> list[int]:
    """Packs the sums and re-randomizes them. Otherwise the key's owner could tell which rows were added."""
    slots = paillier.slots_in(n, layout.bits)

    def pack(groups: list[Sequence[int]]) -> list[int]:
        packed = [paillier.pack(n, group, layout.bits)[0] for group in groups]
        return paillier.add_rerandomized(n, packed, [0] * len(packed))

    return spread(pack, [sums[start : start + slots] for start in range(0, len(sums), slots)])


def unseal(
    key: paillier.PrivateKey, sealed: list[int], layout: Layout, count: int, spread: Spread
) -> NDArray[np.int64]:
    """A row of numbers for each of the `count` sums that were sealed."""
    plaintexts = spread(lambda part: paillier.decrypt(key, part), sealed)
    half = 1 << (layout.field_bits - 1)
    values = []
    for rest in paillier.unpack(key.n, plaintexts, layout.bits, count):
        for _ in range(layout.fields):
            rest, field = divmod(rest + half, 2 * half)
            values.append(field - half)
    return np.array(values, np.int64).reshape(count, layout.fields)
