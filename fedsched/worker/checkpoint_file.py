"""Writes and checks a checkpoint's file: a header with the value's size and SHA-256, then the value as `codec` writes it.

The first release wrote the value alone.
"""

import hashlib
import struct
from io import BufferedIOBase
from pathlib import Path
from typing import Any

from fedsched.worker import codec

_MAGIC = b"FSCHECK1"
_HEADER = struct.Struct("<8sQ32s16x")  # 64 bytes, which keeps the value's buffers aligned.


def _header_of(file: BufferedIOBase) -> bytes:
    file.seek(_HEADER.size)
    digest = hashlib.file_digest(file, "sha256").digest()
    return _HEADER.pack(_MAGIC, file.tell() - _HEADER.size, digest)


def write(value: Any, path: Path) -> None:
    with path.open("w+b") as file:
        file.seek(_HEADER.size)
        codec.dump(value, file)
        header = _header_of(file)
        file.seek(0)
        file.write(header)


def damage(path: Path) -> str | None:
    """`missing` or `damaged`, or None if the file is whole."""
    try:
        with path.open("rb") as file:
            if (header := file.read(_HEADER.size)).startswith(_MAGIC):
                return None if header == _header_of(file) else "damaged"
        codec.load(path)
    except FileNotFoundError:
        return "missing"
    except codec.CodecError:
        return "damaged"
    return None


def read(path: Path) -> Any:
    with path.open("rb") as file:
        has_header = file.read(len(_MAGIC)) == _MAGIC
    return codec.load(path, _HEADER.size if has_header else 0)
