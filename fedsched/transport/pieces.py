"""Sends a large file as a series of requests, so that a slow link carries it and a broken one loses one piece.

Each reply says how many bytes the receiver holds, and the next piece begins there. The sender remembers nothing
of a transfer: an empty first piece asks where to begin.
"""

import hashlib
import time
from collections.abc import Callable
from pathlib import Path

from fedsched.core.protocol.encoding import Code, Reply, done
from fedsched.core.protocol.pieces import PIECE_BYTES_MAX, Piece
from fedsched.transport.interface import LinkError

PIECE_BYTES_MIN = 2**13
PIECE_BYTES_FIRST = 2**20


class PieceSender:
    """Sends files over one link, in pieces that take well under `timeout_s` at the link's present speed."""

    def __init__(self, timeout_s: float) -> None:
        self._timeout_s = timeout_s
        self._piece_bytes = PIECE_BYTES_FIRST

    def send(
        self, file: Path, post: Callable[[Piece | None, bytes], Reply], go_on: Callable[[int], bool]
    ) -> Reply:
        """`post` makes one request, with None for a whole file. `go_on` is told how many bytes have arrived."""
        stat = file.stat()
        if (size := stat.st_size) <= self._piece_bytes:
            return self._timed(post, None, file.read_bytes())
        transfer = hashlib.sha256(f"{file} {stat.st_ino} {stat.st_mtime_ns}".encode()).hexdigest()[:16]
        offset, content = 0, b""
        with file.open("rb") as source:
            while True:
                reply = self._timed(post, Piece(transfer=transfer, offset=offset, size=size), content)
                if reply.retcode != Code.DONE or reply.data == size:
                    return reply
                if not isinstance(reply.data, int) or not offset + len(content) <= reply.data < size:
                    raise LinkError("it has not kept what was sent of a message", "It is sent again.")
                if not go_on(offset := reply.data):
                    return done(effective=False)
                source.seek(offset)
                content = source.read(self._piece_bytes)

    def _timed(
        self, post: Callable[[Piece | None, bytes], Reply], piece: Piece | None, content: bytes
    ) -> Reply:
        began_s = time.monotonic()
        try:
            reply = post(piece, content)
        except LinkError:
            if len(content) > PIECE_BYTES_MIN:
                self._piece_bytes = max(PIECE_BYTES_MIN, len(content) // 4)
            raise
        share = (time.monotonic() - began_s) / self._timeout_s
        if share < 1 / 8:
            self._piece_bytes = min(PIECE_BYTES_MAX, max(self._piece_bytes, 2 * len(content)))
        elif share > 1 / 2 and len(content) > PIECE_BYTES_MIN:
            self._piece_bytes = max(PIECE_BYTES_MIN, len(content) // 2)
        return reply
