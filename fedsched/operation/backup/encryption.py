"""Encrypts a backup's members as streams, with a key that scrypt derives from a passphrase.

The scheme is Cobblestone-256 (C2SP's chunked encryption). A member's name is its context, so none can stand in for another.
"""

import io
from collections.abc import Iterable, Iterator
from typing import Any

from cryptography.cobblestone import Cobblestone256Decryptor, Cobblestone256Encryptor
from cryptography.hazmat.primitives.kdf.scrypt import Scrypt


def derive_key(passphrase: str, salt: bytes) -> bytes:
    return Scrypt(salt, length=32, n=2**17, r=8, p=1).derive(passphrase.encode(errors="surrogateescape"))


def encrypted(chunks: Iterable[bytes], key: bytes, member: str) -> Iterator[bytes]:
    encryptor = Cobblestone256Encryptor(key, member.encode())
    yield from map(encryptor.update, chunks)
    yield encryptor.finalize()


def decrypted(chunks: Iterable[bytes], key: bytes, member: str) -> Iterator[bytes]:
    """Raises `InvalidTag` for a wrong key, a changed byte or a cut."""
    decryptor = Cobblestone256Decryptor(key, member.encode())
    yield from map(decryptor.update, chunks)
    yield decryptor.finalize()


class ChunkReader(io.RawIOBase):
    """Reads a series of chunks as a file."""

    def __init__(self, chunks: Iterable[bytes]) -> None:
        self._chunks = filter(None, chunks)
        self._rest = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        rest = self._rest or memoryview(next(self._chunks, b""))
        count = min(len(buffer), len(rest))
        buffer[:count], self._rest = rest[:count], rest[count:]
        return count
