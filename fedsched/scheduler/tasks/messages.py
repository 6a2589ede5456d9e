"""Sends and receives the messages of a step's tasks, on queues and connections apart from commands."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from fedsched.core.errors import FedschedError, Forbidden
from fedsched.core.protocol.commands import Message
from fedsched.core.protocol.encoding import Reply, done
from fedsched.core.protocol.pieces import Piece
from fedsched.core.protocol.reports import Consent
from fedsched.core.tasks import Seat, TaskKey
from fedsched.db.models import Job
from fedsched.operation.access.quotas import Quotas
from fedsched.operation.job_saver import JobSaver
from fedsched.operation.store import Store
from fedsched.scheduler.authority import job_for
from fedsched.transport.interface import LinkError, Transport
from fedsched.worker.engine import Engine
from fedsched.worker.mailbox import Mailbox

log = logging.getLogger(__name__)

RETRY_FIRST_S = 0.05
RETRY_MAX_S = 1.0
QUEUE_IDLE_S = 2.0


@dataclass(frozen=True)
class Outgoing:
    """A message that waits to be sent."""

    message: Message
    file: Path
    wanted: Callable[[], bool]
    delayed: Callable[[str | None], None]  # With why, and with None once the delay is over.
    finished: Callable[[str | None], None]  # With why it could not be delivered, if so.


class MessageSender:
    """Delivers messages, with a queue and a thread for each step and receiving party, so no step waits for another."""

    def __init__(self, transport: Transport, patience_s: float) -> None:
        self._transport = transport
        self._patience_s = patience_s
        self._queues: dict[tuple[str, str, str], tuple[deque[Outgoing], threading.Condition]] = {}
        self._lock = threading.Lock()

    def send(self, outgoing: Outgoing) -> None:
        route = (outgoing.message.party_id, outgoing.message.job_id, outgoing.message.step)
        with self._lock:
            if route not in self._queues:
                self._queues[route] = (deque(), threading.Condition(self._lock))
                threading.Thread(
                    target=self._work, args=(route,), name=f"messages-{route[0]}", daemon=True
                ).start()
            queue, arrived = self._queues[route]
            queue.append(outgoing)
            arrived.notify()

    def _work(self, route: tuple[str, str, str]) -> None:
        while True:
            with self._lock:
                queue, arrived = self._queues[route]
                if not arrived.wait_for(queue.__len__, QUEUE_IDLE_S):
                    del self._queues[route]
                    return
                outgoing = queue.popleft()
            try:
                error = self._deliver(outgoing)
            except Exception:
                error = f"its message to party {route[0]} could not be sent; its server's log says why"
                if outgoing.wanted():
                    log.exception("A message could not be sent.", extra={"job_id": route[1]})
            with suppress(OSError):
                outgoing.file.unlink()
            outgoing.finished(error)

    def _deliver(self, outgoing: Outgoing) -> str | None:
        peer, deadline = outgoing.message.party_id, time.monotonic() + self._patience_s
        pause_s, said, most_bytes = RETRY_FIRST_S, None, 0

        def moving_again() -> None:
            nonlocal deadline, pause_s, said
            deadline, pause_s = time.monotonic() + self._patience_s, RETRY_FIRST_S
            if said is not None:
                with suppress(FedschedError):
                    outgoing.delayed(said := None)

        def go_on(arrived_bytes: int) -> bool:
            nonlocal most_bytes
            if arrived_bytes > most_bytes:
                most_bytes = arrived_bytes
                moving_again()
            return outgoing.wanted()

        while outgoing.wanted():
            try:
                reply = self._transport.send_message(peer, outgoing.message, outgoing.file, go_on)
            except (LinkError, FedschedError) as error:
                trouble = f"message cannot reach party {peer}: {error}"
                if (isinstance(error, LinkError) and error.hopeless) or time.monotonic() > deadline:
                    return f"its {trouble}"
                if trouble != said:
                    with suppress(FedschedError):
                        outgoing.delayed(f"Its {trouble}. It is sent again until `peer_timeout` has passed.")
                        said = trouble
                time.sleep(pause_s)
                pause_s = min(2 * pause_s, RETRY_MAX_S)
                continue
            moving_again()
            return None if reply.ok else f"party {peer} refused its message: {reply.retmsg}"
        return None


@dataclass(frozen=True)
class MessageReceiver:
    """Stores partners' messages in the mailboxes of this party's tasks."""

    store: Store
    jobs: JobSaver
    engine: Engine
    quotas: Quotas

    def receive(self, sender: str, message: Message, chunks: Iterable[bytes]) -> Reply:
        """A message may come before its task has been created here, and waits for it."""
        if (job := self._recipient(sender, message)) is None:
            return done(effective=False)
        Mailbox(self.store.data.mailbox(message.key)).store(
            Seat(message.source_role, sender), message.name, message.number, self._counted(sender, chunks)
        )
        self._wake(job, message.key)
        return done()

    def receive_piece(self, sender: str, message: Message, piece: Piece, content: bytes) -> Reply:
        """The reply's data is the number of the message's bytes that are here."""
        if (job := self._recipient(sender, message)) is None:
            return done(effective=False)
        self._count(sender, content)
        held = Mailbox(self.store.data.mailbox(message.key)).store_piece(
            Seat(message.source_role, sender), message.name, message.number, piece, content
        )
        if held == piece.size:
            self._wake(job, message.key)
        return Reply(data=held)

    def _recipient(self, sender: str, message: Message) -> Job | None:
        """The job, unless its task no longer wants messages."""
        source, key = Seat(message.source_role, sender), message.key
        with self.store.db.read():
            if (job := job_for(self.store, self.jobs, sender, message)) is None:
                return None
            seats = self.jobs.plan(job).working_seats.get(key.step, ())
            if source not in seats or key.seat not in seats:
                raise Forbidden("Messages go only between the tasks of one step.")
            task = self.jobs.task(key)
            if (
                job.ended_ms is not None
                or job.consent != Consent.ACCEPTED
                or (task and task.live_job is None)
            ):
                return None
        return job

    def _wake(self, job: Job, key: TaskKey) -> None:
        self.store.signals.notify(str(key))
        if job.owner == self.store.node:
            self.engine.wake(key)
        else:
            self.store.signals.wake_node(job.owner, job.job_id)

    def _counted(self, sender: str, chunks: Iterable[bytes]) -> Iterator[bytes]:
        for chunk in chunks:
            self._count(sender, chunk)
            yield chunk

    def _count(self, sender: str, content: bytes) -> None:
        with self.store.db.read():
            self.quotas.check_room_for_message(sender, len(content))
