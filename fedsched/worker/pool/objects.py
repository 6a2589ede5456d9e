"""Immutable values that a task's processes share. Loading one runs code, so none ever leaves its party.

A large object is a sealed file in memory that has no name. The kernel frees it when the last process closes
it, so no ending of a task can leave one behind. A small one is plain bytes, and takes no descriptor.
"""

import errno
import fcntl
import io
import mmap
import os
import pickle
import socket
import weakref
from collections.abc import Sequence
from typing import Any, BinaryIO

import cloudpickle
import numpy as np
import pyarrow as pa

from fedsched.worker.local.wire import read_pickled, send_pickled

SHARED_BYTES_MIN = 1 << 18
_ALIGNMENT_BYTES = 64
_SEALS = fcntl.F_SEAL_WRITE | fcntl.F_SEAL_GROW | fcntl.F_SEAL_SHRINK | fcntl.F_SEAL_SEAL

_Extent = tuple[int, int]


class Stored:
    """A pickle and the buffers of its arrays, at `extents` in some bytes or in the file of a descriptor."""

    def __init__(self, content: bytes | int, extents: list[_Extent]) -> None:
        self.content = content
        self.extents = extents
        self._mapping: weakref.ref[mmap.mmap] | None = None
        self._close = weakref.finalize(self, os.close, content) if isinstance(content, int) else None

    @classmethod
    def of(cls, value: Any) -> "Stored":
        pieces = _Pickler.pieces(value)
        if sum(piece.nbytes for piece in pieces) < SHARED_BYTES_MIN:
            extents = _write(pieces, small := io.BytesIO())
            return cls(small.getvalue(), extents)
        descriptor = os.memfd_create("fedsched-object", os.MFD_CLOEXEC | os.MFD_ALLOW_SEALING)
        stored = cls(descriptor, [])
        with open(descriptor, "wb", closefd=False) as file:
            stored.extents = _write(pieces, file)
        fcntl.fcntl(descriptor, fcntl.F_ADD_SEALS, _SEALS)
        return stored

    def load(self) -> Any:
        """Arrays and tables are read-only views, which stay valid after the object is freed."""
        data = memoryview(self._map(self.content) if isinstance(self.content, int) else self.content)
        *buffers, outline = (data[start:stop] for start, stop in self.extents)
        return pickle.loads(outline, buffers=buffers)

    def free(self) -> None:
        if self._close:
            self._close()
        self.content = b""

    def _map(self, descriptor: int) -> mmap.mmap:
        """A mapping takes a descriptor of its own, so all views share one."""
        mapping = self._mapping() if self._mapping else None
        if mapping is None:
            mapping = mmap.mmap(descriptor, 0, prot=mmap.PROT_READ)
            self._mapping = weakref.ref(mapping)
        return mapping


def send(connection: socket.socket, header: Any, objects: Sequence[Stored]) -> None:
    described = [(one.content if isinstance(one.content, bytes) else None, one.extents) for one in objects]
    send_pickled(connection, (header, described))
    for one in objects:
        if isinstance(one.content, int):
            socket.send_fds(connection, [b"."], [one.content])


def receive(connection: socket.socket) -> tuple[Any, list[Stored]]:
    """Raises EOFError if the other end is gone."""
    header, described = read_pickled(connection)
    return header, [
        Stored(_read_descriptor(connection) if content is None else content, extents)
        for content, extents in described
    ]


def _read_descriptor(connection: socket.socket) -> int:
    byte, descriptors, _, _ = socket.recv_fds(connection, 1, 1)
    if not byte:
        raise EOFError
    if not descriptors:
        raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))
    os.set_inheritable(descriptors[0], False)
    return descriptors[0]


def _write(pieces: Sequence[Any], file: BinaryIO) -> list[_Extent]:
    extents = []
    for piece in pieces:
        file.write(bytes(-file.tell() % _ALIGNMENT_BYTES))
        start = file.tell()
        if isinstance(piece, pa.Table):
            with pa.ipc.new_stream(file, piece.schema) as stream:
                stream.write_table(piece)
        else:
            file.write(piece)
        extents.append((start, file.tell()))
    return extents


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Keeps arrays out of the pickle: Arrow would pickle all of a slice's parent, and NumPy copy some on load."""

    def __init__(self, file: BinaryIO, **options: Any) -> None:
        super().__init__(file, **options)
        self._tables: dict[pickle.PickleBuffer, pa.Table] = {}  # By the empty buffer that stands for each.

    @classmethod
    def pieces(cls, value: Any) -> list[Any]:
        """The buffers and tables in the value, and then its pickle."""
        buffers: list[pickle.PickleBuffer] = []
        pickler = cls(outline := io.BytesIO(), protocol=5, buffer_callback=buffers.append)
        pickler.dump(value)
        return [*(pickler._tables.get(one, one.raw()) for one in buffers), outline.getbuffer()]

    def reducer_override(self, value: Any) -> Any:
        if type(value) in (np.ndarray, np.memmap) and not value.dtype.hasobject and value.nbytes:
            order = "F" if value.flags.f_contiguous else "C"
            flat = np.ravel(value, order).view(np.uint8)  # type: ignore[call-overload]
            return _array, (pickle.PickleBuffer(flat), value.dtype, value.shape, order)
        if isinstance(value, pa.Table):
            return _table, (self._stand_in(value),)
        if isinstance(value, pa.ChunkedArray):
            return _column, (self._stand_in(pa.table([value], [""])),)
        if isinstance(value, pa.Array) and len(value):
            return _chunk, (self._stand_in(pa.table([value], [""])),)
        return super().reducer_override(value)

    def _stand_in(self, table: pa.Table) -> pickle.PickleBuffer:
        self._tables[buffer := pickle.PickleBuffer(b"")] = table
        return buffer


def _array(buffer: memoryview, dtype: Any, shape: tuple[int, ...], order: Any) -> Any:
    return np.frombuffer(buffer, dtype).reshape(shape, order=order)


def _table(buffer: memoryview) -> pa.Table:
    return pa.ipc.open_stream(pa.py_buffer(buffer)).read_all()


def _column(buffer: memoryview) -> pa.ChunkedArray:
    return _table(buffer).column(0)


def _chunk(buffer: memoryview) -> pa.Array:
    return _column(buffer).chunk(0)
