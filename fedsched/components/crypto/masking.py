"""Secure aggregation with pairwise masks, as in Bonawitz et al. (2017), without their recovery of dropouts.

Each two parties agree on a key. From it, one adds a mask to its values and the other subtracts the same mask.
Values are in fixed point modulo 2¹²⁸, so a masked one is uniform, and in the sum the masks cancel exactly.
"""

from collections.abc import Mapping, Sequence

import numpy as np
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from numpy.typing import NDArray

VALUE_BYTES = 16
FRACTION_BITS = 48
# Leaves room for a sign, and for the sum over 2¹⁵ parties.
VALUE_MAX = 2.0**64
DOMAIN = b"fedsched.masking.1:"


class Masks:
    """Masks one party's values. All parties must call `hide` equally often, since each mask is used only once."""

    def __init__(self, key: X25519PrivateKey, rank: int, others: Mapping[int, bytes]) -> None:
        self._uses = 0
        self._streams = []
        for other, public in others.items():
            secret = key.exchange(X25519PublicKey.from_public_bytes(public))
            pair = b"".join(sorted([public, key.public_key().public_bytes_raw()]))
            stream_key = HKDF(SHA256(), 32, salt=None, info=DOMAIN + pair).derive(secret)
            self._streams.append((1 if rank < other else -1, stream_key))

    def hide(self, values: NDArray[np.float64]) -> bytes:
        if not (np.abs(values) < VALUE_MAX).all():
            raise OverflowError("a value is too large to add up, or is not a number")
        masked = np.array([int(value) for value in np.rint(np.ldexp(values, FRACTION_BITS))], object)
        return self.hide_integers(masked, VALUE_BYTES)

    def hide_integers(self, values: NDArray[np.object_], size: int) -> bytes:
        """Each value takes `size` bytes, which must also hold the sum and its sign."""
        nonce = bytes(8) + self._uses.to_bytes(8, "little")  # The first bytes count the stream's blocks.
        self._uses += 1
        for sign, key in self._streams:
            stream = Cipher(algorithms.ChaCha20(key, nonce), mode=None).encryptor()
            values = values + sign * _integers(stream.update(bytes(size * len(values))), size)
        return b"".join((value % (1 << 8 * size)).to_bytes(size, "little") for value in values)


def add_up(masked: Sequence[bytes]) -> NDArray[np.float64]:
    """The sum of the values, given what `hide` returned at every party."""
    return np.asarray(np.ldexp(add_up_integers(masked, VALUE_BYTES).astype(np.float64), -FRACTION_BITS))


def add_up_integers(masked: Sequence[bytes], size: int) -> NDArray[np.object_]:
    total, modulus = np.sum([_integers(part, size) for part in masked], axis=0), 1 << 8 * size
    return np.asarray((total + modulus // 2) % modulus - modulus // 2)


def _integers(data: bytes, size: int) -> NDArray[np.object_]:
    return np.array(
        [int.from_bytes(data[at : at + size], "little") for at in range(0, len(data), size)], object
    )
