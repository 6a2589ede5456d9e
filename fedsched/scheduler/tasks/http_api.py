"""Serves what a running task asks over HTTP. It keeps nothing in memory, so any node can answer."""

import time
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from fedsched.core.errors import Conflict, Invalid, StepError, TooLarge, Unauthenticated, Unavailable, suggest
from fedsched.core.protocol.commands import Message
from fedsched.core.protocol.encoding import Reply
from fedsched.core.status import Status
from fedsched.core.tasks import Seat, TaskKey
from fedsched.db.models import Job, Task
from fedsched.scheduler.services import Services
from fedsched.transport.interface import LinkError
from fedsched.worker.mailbox import Mailbox

# The server decodes a message in memory. This is a request's most, with room for the encoding.
MESSAGE_BYTES_MAX = 32 * 2**20
# A message that another node stores gives no signal on this one.
RECHECK_S = 0.25
_CHUNK_BYTES = 2**20


class TaskView(BaseModel):
    """What a task is told about itself."""

    job_id: str
    step: str
    version: int
    role: str
    party_id: str
    parties: dict[str, list[str]]
    cores: int
    user: str | None
    parameters: dict[str, Any]


class TaskApi:
    """Sends and receives for one task. Raises `Unauthenticated` unless the task is running."""

    def __init__(self, services: Services, key: TaskKey) -> None:
        self.key = key
        self._services = services
        self._store = services.store
        with self._store.db.read():
            self._job, self._task = self._running()
            self._plan = services.jobs.plan(self._job)

    def _running(self) -> tuple[Job, Task]:
        job, task = self._services.jobs.get(self.key.job_id), self._services.jobs.task(self.key)
        if job is None or task is None or task.status != Status.RUNNING or task.stopping:
            raise Unauthenticated(
                f"This token's task no longer runs at party {self.key.party_id}.",
                "A task's token is good only while the task runs.",
            )
        return job, task

    def _parties(self) -> dict[str, list[str]]:
        parties: dict[str, list[str]] = {}
        for seat in self._plan.working_seats[self.key.step]:
            parties.setdefault(seat.role, []).append(seat.party_id)
        return parties

    def view(self) -> TaskView:
        return TaskView(
            **self.key._asdict(),
            parties=self._parties(),
            cores=self._plan.spec.steps[self.key.step].cores,
            user=self._task.user_id,
            parameters=self._task.used["parameters"],
        )

    def _seats(self, role: str, party_id: str | None) -> list[Seat]:
        parties, step = self._parties(), self.key.step
        if role not in parties:
            raise Invalid(
                f"No party runs step {step!r} in the role {role!r}.", suggest(role, parties, "roles")
            )
        if party_id is not None and party_id not in parties[role]:
            raise Invalid(
                f"Party {party_id} does not run step {step!r} as {role}.",
                suggest(party_id, parties[role], "parties that do"),
            )
        return [Seat(role, each) for each in parties[role] if party_id in (None, each)]

    def send(self, name: str, number: int, role: str, party_id: str | None, value: Any) -> None:
        """Returns once every receiver's server has it, so the task's end cannot overtake it."""
        from fedsched.worker import codec  # It brings NumPy and Arrow, which a server may never need.

        seats = self._seats(role, party_id)
        with self._store.scratch() as folder:
            try:
                codec.dump(value, file := folder / "message")
            except StepError as error:
                raise Invalid(str(error)) from None
            for seat in seats:
                message = Message(
                    **self.key._replace(**seat._asdict())._asdict(),
                    run=self._job.run,
                    digest=self._job.digest,
                    source_role=self.key.role,
                    name=name,
                    number=number,
                )
                if not (reply := self._deliver(message, file)).ok:
                    raise Conflict(f"Party {seat.party_id} refused the message: {reply.retmsg}")

    def _deliver(self, message: Message, file: Path) -> Reply:
        if message.party_id == self.key.party_id:
            with file.open("rb") as opened:
                chunks = iter(partial(opened.read, _CHUNK_BYTES), b"")
                return self._services.receiver.receive(message.party_id, message, chunks)
        try:
            return self._services.transport.send_message(message.party_id, message, file)
        except LinkError as error:
            text = f"The message cannot reach party {message.party_id}: {error}."
            if error.hopeless:
                raise Conflict(text, error.remedy) from None
            raise Unavailable(text, "Send it again, with the same number.", code="partner") from None

    def receive(self, name: str, number: int, role: str, party_id: str | None, wait_s: float) -> list[Any]:
        """The message in a list, which is empty if it did not come in time. It drops the one before it."""
        sender, *others = self._seats(role, party_id)
        if others:
            raise Invalid(f"Several parties have the role {role!r}.", "Name one with `party`.")
        mailbox, signals = Mailbox(self._store.data.mailbox(self.key)), self._store.signals
        file, deadline_s = mailbox.path(sender, name, number), time.monotonic() + wait_s
        with signals.watching(str(self.key)) as changed:
            while True:
                changed.clear()
                # Read first: all that a task sent is here by the time that its end is known.
                with self._store.db.read():
                    ended = list(sender) in (self._running()[1].partners_ended or ())
                if file.exists():
                    mailbox.path(sender, name, number - 1).unlink(missing_ok=True)
                    return [_load(file, name, sender)]
                if ended:
                    raise Conflict(
                        f"The {role} at party {sender.party_id} ended without sending {name!r}.",
                        code="sender_ended",
                    )
                if (left_s := deadline_s - time.monotonic()) <= 0 or signals.closed:
                    return []
                changed.wait(min(left_s, RECHECK_S))


def _load(file: Path, name: str, sender: Seat) -> Any:
    from fedsched.worker import codec

    which = f"Message {name!r} from the {sender.role} at party {sender.party_id}"
    if file.stat().st_size > MESSAGE_BYTES_MAX:
        raise TooLarge(f"{which} has more than {MESSAGE_BYTES_MAX >> 20} MiB.", "Have it sent in parts.")
    try:
        return codec.load(file)
    except StepError as error:
        raise Invalid(f"{which} cannot be read. {error}") from None
