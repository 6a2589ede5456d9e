"""The messages that wait for one task, a file each. The server writes them and the task deletes them."""

import errno
import fcntl
import hashlib
import json
import os
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from fedsched.core.protocol.pieces import Piece
from fedsched.core.protocol.task_requests import SERVER, Answer
from fedsched.core.tasks import Seat
from fedsched.files import replacing

NAME_LENGTH_MAX = 200


def outgoing_file(mailbox: Path, serial: int) -> Path:
    """Where a task leaves a message for its server. Not in the mailbox, since it may outlive that."""
    return mailbox.with_name(f"{mailbox.name}.out{serial}")


@dataclass(frozen=True)
class Mailbox:
    """Stores one task's incoming messages in a folder.

    Nothing is synced to disk: a task dies with its server, and its next version has another mailbox.
    A message that is stored again after it was read is never seen, because the task counts what it has read.
    """

    folder: Path

    def path(self, sender: Seat, name: str, number: int) -> Path:
        queue = hashlib.sha256(json.dumps([*sender, name]).encode()).hexdigest()
        return self.folder / f"{queue}.{number:d}"

    def store(self, sender: Seat, name: str, number: int, chunks: Iterable[bytes]) -> None:
        """The message appears whole, or not at all if `chunks` raises."""
        with replacing(self.path(sender, name, number), mkdir=True) as draft, draft.open("xb") as file:
            file.writelines(chunks)

    def store_piece(self, sender: Seat, name: str, number: int, piece: Piece, content: bytes) -> int:
        """Returns how many of the message's bytes are here. It appears once they all are."""
        path = self.path(sender, name, number)
        draft = path.with_name(f".{path.name}.{piece.transfer}")
        # Outlasts the message, so that a sender who missed the last reply does not begin again.
        finished = draft.with_name(f"{draft.name}.finished")
        if finished.exists():
            return piece.size
        self.folder.mkdir(parents=True, exist_ok=True)
        with draft.open("ab") as file:
            fcntl.flock(file, fcntl.LOCK_EX)  # A piece that timed out may arrive beside its repetition.
            if finished.exists():
                return piece.size
            if piece.offset <= (held := file.seek(0, os.SEEK_END)) < piece.size:
                held += file.write(memoryview(content)[held - piece.offset : piece.size - piece.offset])
                file.flush()
            if held == piece.size:
                draft.replace(path)
                finished.touch()
        return held

    def answer(self, name: str, number: int, answer: Answer) -> None:
        """Stores the server's answer to one of the task's requests."""
        self.store(SERVER, name, number, [answer.model_dump_json().encode()])

    def move_in(self, sender: Seat, name: str, number: int, file: Path) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        try:
            file.replace(self.path(sender, name, number))
        except OSError as error:
            if error.errno != errno.EXDEV:
                raise
            with file.open("rb") as source:
                self.store(sender, name, number, iter(partial(source.read, 1 << 20), b""))
            file.unlink()
