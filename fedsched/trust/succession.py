"""Key rotation: the old key signs the new public key for peers, and encrypts the new private key for other nodes."""

import base64
import secrets
from contextlib import suppress

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from fedsched.trust.keys import public_key, public_text

HEADER = "fedsched-key-changes"
# They go with every request and reply, and nginx allows a reply's headers 4 KiB.
ENDORSEMENTS_MAX = 12
_NONCE_BYTES = 12


def _statement(party_id: str, old: str, new: str) -> bytes:
    return f"fedsched key change\n{party_id}\n{old}\n{new}".encode()


def endorse(party_id: str, old: Ed25519PrivateKey, new: str) -> str:
    return f"{new}.{base64.b64encode(old.sign(_statement(party_id, public_text(old), new))).decode()}"


def follow(party_id: str, known: str, endorsements: str) -> str:
    """The newest key to which an unbroken line of endorsements, oldest first, leads from `known`."""
    for endorsement in endorsements.split(",")[-ENDORSEMENTS_MAX:]:
        new, _, signature = endorsement.strip().partition(".")
        with suppress(InvalidSignature, ValueError):
            public_key(known).verify(base64.b64decode(signature), _statement(party_id, known, new))
            known = base64.b64encode(public_key(new).public_bytes_raw()).decode()
    return known


def _cipher(old: Ed25519PrivateKey) -> ChaCha20Poly1305:
    return ChaCha20Poly1305(HKDF(SHA256(), 32, None, b"fedsched next key").derive(old.private_bytes_raw()))


def seal(old: Ed25519PrivateKey, new: Ed25519PrivateKey) -> str:
    """The new key in a form that only a holder of the old one can read."""
    nonce = secrets.token_bytes(_NONCE_BYTES)
    return base64.b64encode(nonce + _cipher(old).encrypt(nonce, new.private_bytes_raw(), None)).decode()


def unseal(old: Ed25519PrivateKey, sealed: str) -> Ed25519PrivateKey:
    raw = base64.b64decode(sealed)
    return Ed25519PrivateKey.from_private_bytes(
        _cipher(old).decrypt(raw[:_NONCE_BYTES], raw[_NONCE_BYTES:], None)
    )
