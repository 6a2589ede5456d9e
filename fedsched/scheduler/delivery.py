"""Delivers the outbox: in order for each job and peer, and again until it is acknowledged."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from fedsched.core.errors import Unavailable
from fedsched.core.protocol import commands
from fedsched.core.protocol.commands import Command
from fedsched.core.protocol.encoding import Code, Reply, decode
from fedsched.core.status import Reason, Status
from fedsched.db.models import Job
from fedsched.operation import outbox, webhooks
from fedsched.operation.job_saver import JobSaver
from fedsched.operation.outbox import OutboxEntry
from fedsched.operation.store import Store
from fedsched.transport.interface import LinkError

log = logging.getLogger(__name__)

ERRORS_MAX = 5
ERROR_PAUSE_MS = 200
RETRY_FIRST_MS = 50
RETRY_MAX_MS = 2000
WEBHOOK_RETRY_MAX_MS = 60_000

# Nothing follows from a plain yes to one of these.
_NEEDING_NO_ANSWER = (
    *(commands.CreateTask, commands.UpdateTask, commands.CleanTask, commands.ReportTask, commands.Update),
    *(commands.Stop, commands.SaveModel, commands.SetStatus, commands.ReturnResources, commands.Clean),
)


@dataclass
class Link:
    failures: int = 0
    marked: bool = False  # Some job has been told that the link is down.
    answered: int = 0  # How many batches it has.
    more: bool = False  # The last batch did not hold all that was due.
    problem: str | None = None
    round_trip_s: float | None = None
    held_back: dict[str, int] = field(
        default_factory=dict
    )  # Jobs whose command met an error, and until when.


class Delivery:
    """It has no thread and calls no network: its driver sends what `take` gives, and reports back.

    At most one batch is on its way to a peer.
    """

    def __init__(
        self,
        store: Store,
        jobs: JobSaver,
        on_reply: Callable[[Job, str, Command, Reply], None],
        on_link: Callable[[Job, str, LinkError | None], None],
        on_peer_down: Callable[[str], None],
        give_up: Callable[[Job, Status, Reason], None],
    ) -> None:
        self._store = store
        self._jobs = jobs
        self._on_reply = on_reply
        self._on_link = on_link
        self._on_peer_down = on_peer_down
        self._give_up = give_up
        self.links: dict[str, Link] = {}

    def link(self, peer: str) -> Link:
        return self.links.setdefault(peer, Link())

    def take(self, peer: str) -> list[OutboxEntry]:
        link, now_ms = self.link(peer), self._store.now_ms()
        link.held_back = {job_id: until for job_id, until in link.held_back.items() if until > now_ms}
        with self._store.db.read():
            letters, link.more = outbox.due(self._store, peer, link.held_back)
        if peer.startswith(webhooks.PEER_PREFIX):
            letters, link.more = letters[:1], len(letters) > 1
        return letters

    def pause_ms(self, peer: str) -> int | None:
        """How long to wait after a failure, or with nothing to send. None: until there is something."""
        link = self.link(peer)
        if link.failures:
            return min(
                RETRY_FIRST_MS << min(link.failures - 1, 16),
                WEBHOOK_RETRY_MAX_MS if peer.startswith(webhooks.PEER_PREFIX) else RETRY_MAX_MS,
            )
        return max(0, min(link.held_back.values()) - self._store.now_ms()) if link.held_back else None

    def settle(self, peer: str, letters: Sequence[OutboxEntry], replies: Sequence[Reply]) -> None:
        """Acknowledging a command and acting on its reply are one commit, so a reply is never lost."""
        self.link(peer).answered += 1
        try:
            self._settle(peer, letters, replies)
        except Unavailable:
            raise
        except Exception:
            for letter, reply in zip(letters, replies, strict=True):
                self._settle_alone(peer, letter, reply)

    def _settle_alone(self, peer: str, letter: OutboxEntry, reply: Reply) -> None:
        """A reply that cannot be acted on must not hold up the peer's other jobs."""
        try:
            self._settle(peer, [letter], [reply])
        except Unavailable:
            raise
        except Exception as error:
            log.exception("A reply of party %s could not be acted on.", peer, extra={"job_id": letter.job_id})
            with self._store.db.write():
                outbox.acknowledge([letter.id])
                if (
                    (job := self._jobs.get(letter.job_id)) is not None
                    and job.ended_ms is None
                    and not job.deleted
                ):
                    text = f"Party {self._store.party_id} could not act on a reply of party {peer} ({type(error).__name__})."
                    self._give_up(
                        job, Status.FAILED, Reason(text=text, remedy="Its server's log has the details.")
                    )

    def _settle(self, peer: str, letters: Sequence[OutboxEntry], replies: Sequence[Reply]) -> None:
        link, is_party = self.link(peer), not peer.startswith(webhooks.PEER_PREFIX)
        sent = {letter.id: decode(letter.request) for letter in letters if is_party}
        # If a power cut undoes a mere acknowledgement, the command is sent again, which changes nothing.
        mere = is_party and not link.marked and all(map(_is_mere_acknowledgement, sent.values(), replies))
        with self._store.db.write(synced=not mere):
            # A job that has been stalled just now has a `create` on its way, whose reply will clear the mark.
            if link.marked and not mere:
                self._tell(peer, None)
                self._store.after_commit(lambda: setattr(link, "marked", False))
            answered = []
            for letter, reply in zip(letters, replies, strict=True):
                if reply.retcode in (Code.ERROR, Code.LATER) and letter.errors + 1 < ERRORS_MAX:
                    if letter.job_id not in link.held_back:
                        link.held_back[letter.job_id] = self._store.now_ms() + (
                            ERROR_PAUSE_MS << letter.errors
                        )
                        outbox.count_error(letter.id)
                else:
                    answered.append((letter, reply))
            outbox.acknowledge([letter.id for letter, _ in answered])
            for letter, reply in answered:
                if is_party and (job := self._jobs.get(letter.job_id)) and not job.deleted:
                    self._on_reply(job, peer, sent[letter.id], reply)
                    self._jobs.request_times.save_if_many(job.job_id)
        if link.problem is not None:
            log.info("Party %s can be reached again.", peer)
        link.failures, link.problem = 0, None

    def fail(self, peer: str, error: LinkError) -> None:
        """Tells the jobs that wait on this link what is wrong with it."""
        link = self.link(peer)
        link.failures += 1
        if link.problem != error.problem:
            log.warning("Party %s is unreachable: %s. %s", peer, error.problem, error.remedy)
        link.problem = error.problem
        with self._store.db.write():
            link.marked = True
            self._on_peer_down(peer)
            self._tell(peer, error)

    def stall(self, peer: str, error: LinkError, job_id: str) -> None:
        """Tells one job that its request is overdue. The peer may only be busy, so the others keep their cores."""
        with self._store.db.write():
            self.link(peer).marked = True
            self._tell(peer, error, job_id)

    def _tell(self, peer: str, error: LinkError | None, only: str | None = None) -> None:
        for job_id in outbox.mark(self._store, peer, error.problem if error else None, only):
            if (job := self._jobs.get(job_id)) is not None and not job.deleted:
                self._on_link(job, peer, error)


def _is_mere_acknowledgement(command: Command, reply: Reply) -> bool:
    if isinstance(command, commands.StartTask):
        return reply.ok and isinstance(reply.data, dict) and reply.data.get("status") == Status.RUNNING
    return reply.ok and reply.data is None and isinstance(command, _NEEDING_NO_ANSWER)
