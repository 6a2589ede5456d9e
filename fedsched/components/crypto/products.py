"""Xᵀ·v in fixed point, where one party holds the matrix X and another the vector v and the key."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fedsched.components.crypto import paillier

# Each column keeps this many bits of its largest value, as many as a 32-bit float and some to spare.
MATRIX_BITS = 27
FRACTION_BITS = 40
VECTOR_LIMIT = 2.0**56
# A product of the two, summed over up to 2³² rows, and a sign.
SLOT_BITS = MATRIX_BITS + FRACTION_BITS + 56 + 32 + 2


@dataclass(frozen=True)
class Matrix:
    """X ≈ integers·2^exponents, with one exponent for each column."""

    integers: NDArray[np.int64]
    exponents: NDArray[np.int32]

    @classmethod
    def encode(cls, values: NDArray[np.float64]) -> "Matrix":
        exponents = np.frexp(np.abs(values).max(axis=0, initial=0))[1] - MATRIX_BITS
        return cls(np.rint(np.ldexp(values, -exponents)).astype(np.int64), exponents)


def encrypt_vector(key: paillier.PrivateKey, vector: NDArray[np.float64]) -> list[int]:
    if not (np.abs(vector) < VECTOR_LIMIT).all():
        raise OverflowError("a value is too large to encrypt, or is not a number")
    return paillier.encrypt(key, map(int, np.rint(np.ldexp(vector, FRACTION_BITS))))


def masked_product(n: int, vector: Sequence[int], matrix: Matrix) -> tuple[list[int], list[int]]:
    """Ciphertexts that the key's owner may decrypt, and the masks to keep for `unmask`."""
    sums = paillier.weighted_sums(n, vector, matrix.integers)
    return paillier.mask(n, paillier.pack(n, sums, SLOT_BITS))


def unmask(n: int, plaintexts: Sequence[int], masks: Sequence[int], matrix: Matrix) -> NDArray[np.float64]:
    packed = [plaintext - mask for plaintext, mask in zip(plaintexts, masks, strict=True)]
    sums = paillier.unpack(n, packed, SLOT_BITS, len(matrix.exponents))
    return np.ldexp(np.array([float(value) for value in sums]), matrix.exponents - FRACTION_BITS)
