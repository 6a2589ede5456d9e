"""Hides numbers under pairwise masks, as in Bonawitz et al. (2017), without their recovery of dropouts.

Each two parties agree on a key. From it, one adds a mask to its values and the other subtracts the same mask.
Values are in fixed point modulo 2²⁵⁶, so a masked one is uniform, and in the sum the masks cancel exactly.
A number is a column of 32-bit limbs, the lowest first. They are added in 64 bits, and carried once at the end.
"""

from collections import Counter
from collections.abc import Sequence
from hashlib import sha256
from typing import Any

import numpy as np
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from numpy.typing import NDArray

LIMBS, LIMB_BITS = 8, 32
FRACTION_BITS = 128
# Leaves room for a sign, and for the sum over 2¹⁵ parties.
VALUE_MAX = 2.0**112
DOMAIN = b"fedsched.masking.2:"
_CHUNK = 4096  # So many numbers, and a mask for them, stay in the processor's cache.
_UNITS = [2.0 ** (LIMB_BITS * limb - FRACTION_BITS) for limb in range(LIMBS)]


class Masks:
    """Masks one party's values. All parties must call `hide` equally often with a name: a mask is used only once."""

    def __init__(self, key: X25519PrivateKey, everyone: Sequence[bytes]) -> None:
        own = key.public_key().public_bytes_raw()
        self._uses: Counter[str] = Counter()
        self._pairs = []
        for public in set(everyone) - {own}:
            secret = key.exchange(X25519PublicKey.from_public_bytes(public))
            info = DOMAIN + b"".join(sorted([public, own]))
            shared = HKDF(SHA256(), 32, salt=None, info=info).derive(secret)
            self._pairs.append((np.add if own < public else np.subtract, shared))

    def hide(self, name: str, values: NDArray[Any], bits: int | None = None) -> NDArray[np.uint32]:
        """The masked values, with the limbs as a new first axis.

        They are floats within ±VALUE_MAX or, with `bits`, Python's integers, whose sum and its sign fit in those.
        """
        count = -(-bits // LIMB_BITS) if bits else LIMBS
        self._uses[name] += 1
        # The first four bytes count the stream's blocks.
        nonce = bytes(4) + sha256(f"{self._uses[name]} {name}".encode()).digest()[:12]
        streams = [
            (apply, Cipher(algorithms.ChaCha20(key, nonce), mode=None).encryptor())
            for apply, key in self._pairs
        ]
        flat, masked = values.ravel(), np.empty((count, values.size), np.uint32)
        for start in range(0, values.size, _CHUNK):
            chunk = flat[start : start + _CHUNK]
            limbs = _whole(chunk, count) if bits else _fixed_point(chunk)
            zeros = bytes(limbs.size * LIMB_BITS // 8)
            for apply, stream in streams:
                apply(limbs, np.frombuffer(stream.update(zeros), "<u4").reshape(limbs.shape), out=limbs)
            masked[:, start : start + _CHUNK] = _carried(limbs)
        return masked.reshape(count, *values.shape)


def reveal(total: NDArray[np.int64]) -> NDArray[np.float64]:
    """The sum of the values, given the sum of what `hide` returned at every party. It overwrites `total`."""
    limbs = _carried(total.reshape(LIMBS, total[0].size))
    signs = 1 - 2 * (limbs[-1] >> (LIMB_BITS - 1))
    limbs *= signs
    sizes = sum(limb * unit for limb, unit in zip(_carried(limbs), _UNITS, strict=True))
    return np.asarray(signs * sizes, np.float64).reshape(total.shape[1:])


def reveal_integers(total: NDArray[np.int64]) -> NDArray[np.object_]:
    """As `reveal`, for values that were hidden with `bits`."""
    numbers = _carried(total.reshape(len(total), total[0].size)).astype("<u4").T
    sums = [int.from_bytes(limbs.tobytes(), "little", signed=True) for limbs in numbers]
    return np.array(sums, object).reshape(total.shape[1:])


def _whole(values: NDArray[np.object_], count: int) -> NDArray[np.int64]:
    data = b"".join(int(value).to_bytes(count * LIMB_BITS // 8, "little", signed=True) for value in values)
    return np.frombuffer(data, "<u4").reshape(-1, count).T.astype(np.int64)


def _fixed_point(values: NDArray[np.float64]) -> NDArray[np.int64]:
    """Limbs with the sign of their value. Each step is exact, since the units are powers of two."""
    limbs = np.empty((LIMBS, len(values)), np.int64)
    for limb in reversed(range(LIMBS)):
        limbs[limb] = whole = np.trunc(values / _UNITS[limb])
        values = values - whole * _UNITS[limb]
    return limbs


def _carried(limbs: NDArray[np.int64]) -> NDArray[np.int64]:
    for limb in range(len(limbs) - 1):
        limbs[limb + 1] += limbs[limb] >> LIMB_BITS
    limbs &= (1 << LIMB_BITS) - 1
    return limbs
