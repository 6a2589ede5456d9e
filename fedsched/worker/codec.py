"""The format of messages, models and checkpoints. Reading it never runs code.

A file is MAGIC, a version byte, the buffers, an outline in JSON, and the outline's length (8 bytes, little
endian). Each buffer starts at a multiple of 64. In the outline, an object is `{tag: details}` and anything
else stands for itself. Tags take the buffers in turn, so that no buffer can be counted twice.
"""

import json
import math
import mmap
import operator
import os
from collections.abc import Mapping, Sequence
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any, BinaryIO

import gmpy2
import numpy as np
import pyarrow as pa

from fedsched.core.errors import StepError

MAGIC = b"\x89FEDVAL"
VERSION = 1
ALIGNMENT_BYTES = 64
# A mapping holds a descriptor for as long as its arrays live, so small files are read instead.
MAPPED_BYTES_MIN = 1 << 20
DEPTH_MAX = 100

_PLAIN = frozenset({type(None), bool, float, str})
_INTEGERS = frozenset({int, gmpy2.mpz})
_ARRAY_KINDS = "biufcSUMm"


class CodecError(StepError, ValueError):
    """A value cannot be written or read. The text names types, never values."""


def dump(value: Any, file: BinaryIO | Path) -> None:
    if isinstance(file, Path):
        with file.open("wb") as opened:
            return dump(value, opened)
    writer = _Writer(file)
    outline = json.dumps(writer.outline(value, 0), separators=(",", ":")).encode()
    file.write(outline)
    file.write(len(outline).to_bytes(8, "little"))


def load(path: Path, offset: int = 0) -> Any:
    """The value outlives the file. Its arrays can be changed, and that never changes the file."""
    with path.open("rb") as file:
        if os.fstat(file.fileno()).st_size < MAPPED_BYTES_MIN:
            return loads(file.read()[offset:])
        return _decode(memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY))[offset:])


def loads(data: bytes) -> Any:
    return _decode(memoryview(bytearray(data)))


def _to_bytes(number: int) -> bytes:
    return number.to_bytes(number.bit_length() // 8 + 1, "little", signed=True)


class _Writer:
    """Writes a value's buffers to a file, and builds its outline."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._start = file.tell()
        file.write(MAGIC + bytes([VERSION]))

    def outline(self, value: Any, depth: int) -> Any:
        if type(value) in _PLAIN:
            return value
        if depth > DEPTH_MAX:
            raise CodecError(f"A value nested more than {DEPTH_MAX} deep cannot be sent or saved.")
        if isinstance(value, np.ndarray | np.generic) and not hasattr(value, "mask"):
            return self._array(value)
        if isinstance(value, str | float):
            return value
        if isinstance(value, int | gmpy2.mpz):
            number = int(value)
            return number if number.bit_length() < 64 else {"int": self._buffer(_to_bytes(number))}
        if isinstance(value, bytes | bytearray | memoryview):
            return {"bytes": self._buffer(value.tobytes() if isinstance(value, memoryview) else value)}
        if isinstance(value, list | tuple):
            return self._list(value, depth)
        if isinstance(value, Mapping):
            keys = [_key(key) for key in value]
            return {"dict": [self._list(keys, depth), self._list(list(value.values()), depth)]}
        if isinstance(value, pa.Table):
            start = self._align()
            with pa.ipc.new_stream(self._file, value.schema) as stream:
                stream.write_table(value)
            return {"table": self._file.tell() - start}
        raise CodecError(
            f"A value of type {type(value).__name__} cannot be sent or saved. "
            "Use JSON-like data, bytes, integers, NumPy arrays or Arrow tables."
        )

    def _list(self, items: Sequence[Any], depth: int) -> Any:
        types = set(map(type, items))
        if types <= _PLAIN:
            return items
        if types <= _INTEGERS:
            numbers = list(map(int, items))
            if max(map(int.bit_length, numbers)) < 64:
                return numbers
            return {"ints": self._pieces(list(map(_to_bytes, numbers)))}
        if types == {bytes}:
            return {"blobs": self._pieces(items)}
        return [self.outline(item, depth + 1) for item in items]

    def _array(self, value: Any) -> Any:
        array = np.asarray(value)
        if array.dtype.kind not in _ARRAY_KINDS:
            raise CodecError(
                f"A NumPy array of dtype {array.dtype.name} cannot be sent or saved. Convert it to a list."
            )
        if not array.itemsize:
            return self.outline(array.tolist(), 0)
        self._buffer(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
        return {"scalar" if isinstance(value, np.generic) else "array": [array.dtype.str, array.shape]}

    def _pieces(self, pieces: Sequence[bytes]) -> int:
        self._buffer(np.fromiter(map(len, pieces), "<u8", len(pieces)).tobytes())
        self._align()
        self._file.writelines(pieces)
        return len(pieces)

    def _buffer(self, data: bytes | bytearray | memoryview) -> int:
        self._align()
        self._file.write(data)
        return len(data)

    def _align(self) -> int:
        self._file.write(bytes((self._start - self._file.tell()) % ALIGNMENT_BYTES))
        return self._file.tell()


def _key(key: Any) -> str | int:
    if isinstance(key, str):
        return str.__str__(key)
    if isinstance(key, int | np.integer | gmpy2.mpz):
        return key if isinstance(key, bool) else operator.index(key)
    raise CodecError(
        f"A dict with a key of type {type(key).__name__} cannot be sent or saved. Use str or int."
    )


def _decode(data: memoryview) -> Any:
    if len(data) < len(MAGIC) + 9 or data[: len(MAGIC)] != MAGIC:
        raise CodecError("The data is not a fedsched value.")
    if (version := data[len(MAGIC)]) != VERSION:
        raise CodecError(
            f"The value has format {version}, and this release reads {VERSION}. Upgrade fedsched."
        )
    try:
        end = len(data) - 8 - int.from_bytes(data[-8:], "little")
        if end <= len(MAGIC):
            raise ValueError("outline")
        return json.loads(str(data[end:-8], "ascii"), object_hook=_Reader(data[:end]).value)
    except CodecError:
        raise
    except (ValueError, TypeError, OverflowError, RecursionError, OSError, pa.ArrowException):
        raise CodecError("The value is damaged or incomplete.") from None


def _may_be_compressed(message: Any) -> bool:
    """pyarrow unpacks without asking, so this reads the header itself. The slots are those of Message.fbs."""
    if message.metadata_version != pa.ipc.MetadataVersion.V5:
        return True  # Older ones say so in free-form metadata.
    header = memoryview(message.metadata).cast("B")

    def number(at: int, size: int, signed: bool = False) -> int:
        return int.from_bytes(header[at : at + size], "little", signed=signed)

    def child(table: int, slot: int) -> int:
        """Where a FlatBuffers table's field leads, or 0 if it is absent."""
        slots, entry = table - number(table, 4, signed=True), 4 + 2 * slot
        offset = number(slots + entry, 2) if entry < number(slots, 2) else 0
        return offset and table + offset + number(table + offset, 4)

    if message.type == "schema":
        return False
    batch = child(number(0, 4), 2)  # Message.header
    if batch and message.type == "dictionary":
        batch = child(batch, 1)  # DictionaryBatch.data
    return bool(batch and child(batch, 3))  # RecordBatch.compression


class _Reader:
    """Turns each tag of an outline back into its value, from the next buffers."""

    def __init__(self, data: memoryview) -> None:
        self._data = data
        self._position = len(MAGIC) + 1

    def value(self, tagged: dict[str, Any]) -> Any:
        [(tag, details)] = tagged.items()
        match tag, details:
            case "dict", [list(keys), list(values)] if set(map(type, keys)) <= {str, int, bool}:
                return dict(zip(keys, values, strict=True))
            case "int", int(size):
                return int.from_bytes(self._take(size), "little", signed=True)
            case "bytes", int(size):
                return bytes(self._take(size))
            case "ints", int(count):
                return [int.from_bytes(piece, "little", signed=True) for piece in self._pieces(count)]
            case "blobs", int(count):
                return self._pieces(count)
            case "array", [str(dtype), list(shape)]:
                return self._array(dtype, shape)
            case "scalar", [str(dtype), []]:
                return self._array(dtype, [])[()]
            case "table", int(size):
                stream = pa.py_buffer(self._take(size))
                if any(map(_may_be_compressed, pa.ipc.MessageReader.open_stream(stream))):
                    raise CodecError("The value holds a compressed table, which could unpack to any size.")
                table = pa.ipc.open_stream(stream).read_all()
                table.validate(full=True)  # Arrow trusts offsets, and would read outside the buffer.
                return table
        raise ValueError("tag")

    def _array(self, name: str, shape: list[Any]) -> Any:
        if name[:1] not in "<>|" or name[1:2] not in _ARRAY_KINDS or not name[2:].partition("[")[0].isdigit():
            raise ValueError("dtype")
        dtype = np.dtype(name)
        if (
            dtype.kind not in _ARRAY_KINDS
            or len(shape) > 64
            or any(type(n) is not int or n < 0 for n in shape)
        ):
            raise ValueError("array")
        return np.frombuffer(self._take(math.prod(shape) * dtype.itemsize), dtype).reshape(shape)

    def _pieces(self, count: int) -> list[bytes]:
        ends = list(accumulate(np.frombuffer(self._take(count * 8), "<u8").tolist(), initial=0))
        data = self._take(ends[-1])
        return [data[start:end].tobytes() for start, end in pairwise(ends)]

    def _take(self, size: int) -> memoryview:
        start = self._position + -self._position % ALIGNMENT_BYTES
        if size < 0 or start + size > len(self._data):
            raise ValueError("buffer")
        self._position = start + size
        return self._data[start : self._position]
