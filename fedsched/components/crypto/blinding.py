"""Commutative blinding with X25519: an id blinded by two secrets is the same point in either order.

Points travel as one string of bytes, POINT_BYTES each.
"""

import secrets
from collections.abc import Iterable
from hashlib import sha256

import gmpy2
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey

POINT_BYTES = 32
# Among 2³² ids a side, two different ones share a tag with a chance of 2⁻⁶⁴.
TAG_BYTES = 16

# Curve25519 is v² = u³ + A·u² + u modulo PRIME (RFC 7748).
PRIME = gmpy2.mpz(2**255 - 19)
A = 486662
U_MASK = gmpy2.mpz(2**255 - 1)
DOMAIN = b"fedsched.blinding.1:"


def new_secret() -> bytes:
    return secrets.token_bytes(32)


def hash_to_curve(value: bytes) -> bytes:
    """Half of all hashes lie on the curve's twist. Blinding would not hide which half, so hash again."""
    digest = sha256(DOMAIN + value).digest()
    while True:
        u = gmpy2.mpz.from_bytes(digest, "little") & U_MASK
        if gmpy2.jacobi(((u + A) * u + 1) * u, PRIME) == 1:
            return digest  # X25519 ignores the top bit too.
        digest = sha256(digest).digest()


def blind(secret: bytes, values: Iterable[bytes]) -> bytes:
    """The point of each of this party's values, under its own secret."""
    multiply = X25519PrivateKey.from_private_bytes(secret).exchange
    load = X25519PublicKey.from_public_bytes
    return b"".join([multiply(load(hash_to_curve(value))) for value in values])


def tag(secret: bytes, points: bytes) -> bytes:
    """Blinds a partner's points a second time. The results are only compared, so a prefix of each will do."""
    multiply = X25519PrivateKey.from_private_bytes(secret).exchange
    load = X25519PublicKey.from_public_bytes
    starts = range(0, len(points), POINT_BYTES)
    return b"".join([multiply(load(points[at : at + POINT_BYTES]))[:TAG_BYTES] for at in starts])
