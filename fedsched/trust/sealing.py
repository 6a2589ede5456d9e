"""Encrypts what goes through a relay, with HPKE (RFC 9180) in base mode.

Sealing gives only secrecy. What is sealed is a signed request or reply, which proves its own origin.
"""

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives import hpke
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

_SUITE = hpke.Suite(hpke.KEM.X25519, hpke.KDF.HKDF_SHA256, hpke.AEAD.AES_256_GCM)
_KEY_BYTES = 32


class BrokenSeal(Exception):
    """The bytes were altered, or the key does not fit them."""


def sealing_key(signing_key: Ed25519PrivateKey) -> X25519PrivateKey:
    """Derived, so that it is the same at every node, is in every backup, and changes with each rotation."""
    derivation = HKDF(SHA256(), _KEY_BYTES, None, b"fedsched sealing key")
    return X25519PrivateKey.from_private_bytes(derivation.derive(signing_key.private_bytes_raw()))


def seal_request(content: bytes, key: bytes, sender: str, recipient: str) -> tuple[bytes, X25519PrivateKey]:
    """Also returns the key that opens the reply. It is made for this one request."""
    reply_key = X25519PrivateKey.generate()
    plain = reply_key.public_key().public_bytes_raw() + content
    return _seal(plain, key, f"request\n{sender}\n{recipient}"), reply_key


def open_request(sealed: bytes, key: X25519PrivateKey, sender: str, recipient: str) -> tuple[bytes, bytes]:
    """The content, and the key to seal the reply to."""
    plain = _open(sealed, key, f"request\n{sender}\n{recipient}")
    return plain[_KEY_BYTES:], plain[:_KEY_BYTES]


def seal_reply(content: bytes, reply_key: bytes) -> bytes:
    return _seal(content, reply_key, "reply")


def open_reply(sealed: bytes, reply_key: X25519PrivateKey) -> bytes:
    return _open(sealed, reply_key, "reply")


def _seal(plain: bytes, key: bytes, purpose: str) -> bytes:
    try:
        return _SUITE.encrypt(plain, X25519PublicKey.from_public_bytes(key), f"fedsched {purpose}".encode())
    except ValueError:
        raise BrokenSeal from None


def _open(sealed: bytes, key: X25519PrivateKey, purpose: str) -> bytes:
    try:
        return _SUITE.decrypt(sealed, key, f"fedsched {purpose}".encode())
    except (InvalidTag, ValueError):
        raise BrokenSeal from None
