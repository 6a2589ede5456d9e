"""Delivers the outbox: in order for each job and peer, and again until it is acknowledged."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from fedsched.core.protocol import commands
from fedsched.core.protocol.commands import Command
from fedsched.core.protocol.encoding import Code, Reply, decode
from fedsched.core.status import Status
from fedsched.operation import outbox, webhooks
from fedsched.operation.job_saver import JobSaver
from fedsched.operation.outbox import OutboxEntry
from fedsched.operation.store import Store
from fedsched.scheduler.dispatch import Dispatcher, together_or_alone
from fedsched.scheduler.links import Links

log = logging.getLogger(__name__)

ERRORS_MAX = 5
ERROR_PAUSE_MS = 200
RETRY_FIRST_MS = 50
RETRY_MAX_MS = 2000
WEBHOOK_RETRY_MAX_MS = 60_000


@dataclass(frozen=True)
class Delivery:
    """Chooses each batch and acts on its replies. The daemon sends it, one batch to a peer at a time."""

    store: Store
    jobs: JobSaver
    dispatcher: Dispatcher
    links: Links

    def take(self, peer: str) -> list[OutboxEntry]:
        link, now_ms = self.links[peer], self.store.now_ms()
        link.held_back = {job_id: until for job_id, until in link.held_back.items() if until > now_ms}
        with self.store.db.read():
            entries, link.more = outbox.due(self.store, peer, link.held_back)
        if peer.startswith(webhooks.PEER_PREFIX):
            entries, link.more = entries[:1], len(entries) > 1
        if not entries:
            link.failures = 0
        return entries

    def pause_ms(self, peer: str) -> int | None:
        """How long to wait after a failure, or with nothing to send. None: until there is something."""
        link = self.links[peer]
        if link.failures:
            longest_ms = WEBHOOK_RETRY_MAX_MS if peer.startswith(webhooks.PEER_PREFIX) else RETRY_MAX_MS
            return min(RETRY_FIRST_MS << min(link.failures - 1, 16), longest_ms)
        return max(0, min(link.held_back.values()) - self.store.now_ms()) if link.held_back else None

    def settle(self, peer: str, entries: Sequence[OutboxEntry], replies: Sequence[Reply]) -> None:
        """Acknowledging a command and acting on its reply are one commit, so a reply is never lost."""
        self.links[peer].answered += 1
        answered = list(zip(entries, replies, strict=True))
        together_or_alone(answered, partial(self._settle, peer), partial(self._give_up, peer))

    def _settle(self, peer: str, answered: Sequence[tuple[OutboxEntry, Reply]]) -> None:
        link, is_party = self.links[peer], not peer.startswith(webhooks.PEER_PREFIX)
        sent = {entry.id: decode(entry.request) for entry, _ in answered if is_party}
        # If a power cut undoes a mere acknowledgement, the command is sent again, which changes nothing.
        mere = is_party and not link.marked and all(_merely_acknowledges(sent[e.id], r) for e, r in answered)
        with self.dispatcher.write(synced=not mere):
            # A job that has been stalled just now has a `create` on its way, whose reply will clear the mark.
            if link.marked and not mere:
                self.links.restore(peer)
            final = []
            for entry, reply in answered:
                if reply.retcode not in (Code.ERROR, Code.LATER) or entry.errors + 1 >= ERRORS_MAX:
                    final.append((entry, reply))
                elif entry.job_id not in link.held_back:
                    link.held_back[entry.job_id] = self.store.now_ms() + (ERROR_PAUSE_MS << entry.errors)
                    outbox.count_error(entry.id)
            outbox.acknowledge([entry.id for entry, _ in final])
            for entry, reply in final:
                if is_party and (job := self.jobs.get(entry.job_id)) and not job.deleted:
                    self.dispatcher.on_reply(job, peer, sent[entry.id], reply)
                    self.jobs.request_times.save_if_many(job.job_id)
        if link.problem is not None:
            log.info("Party %s can be reached again.", peer)
        link.failures, link.problem = 0, None

    def _give_up(self, peer: str, answered: tuple[OutboxEntry, Reply], error: Exception) -> None:
        """A reply that cannot be acted on fails its job, and must not hold up the peer's other jobs."""
        entry = answered[0]
        self.dispatcher.give_up(entry.job_id, f"act on a reply of party {peer}", error)
        with self.store.db.write():
            outbox.acknowledge([entry.id])


def _merely_acknowledges(command: Command, reply: Reply) -> bool:
    if isinstance(command, commands.StartTask):
        return reply.ok and isinstance(reply.data, dict) and reply.data.get("status") == Status.RUNNING
    return reply.ok and reply.data is None and command.reply_type is None
