"""Counts jobs and undelivered commands for the metrics route. Each query uses an index, so old jobs cost nothing."""

from dataclasses import dataclass
from typing import Any

from peewee import fn

from fedsched.core.protocol.reports import Consent, Reservation
from fedsched.core.status import LIVE, Status
from fedsched.db.models import Job, Outbox, Peer
from fedsched.db.prepared import distinct, tuples
from fedsched.operation.store import Store

_HOUR_MS = 3_600_000


@dataclass(frozen=True)
class Load:
    """The party's counts of jobs and undelivered commands at one moment."""

    live: dict[str, int]  # By status, as is the next.
    ended_last_hour: dict[str, int]
    queued: int
    awaiting_approval: int
    outbox_commands: dict[str, int]  # For every peer, as is the next.
    outbox_age_s: dict[str, float]


def measure(store: Store) -> Load:
    """Inside a transaction."""
    now_ms, live = store.now_ms(), Job.status.in_(sorted(LIVE))
    endings: list[Status] = [status for status in Status if status.ended and status is not Status.PASS]
    waiting = Outbox.select(Outbox.peer, fn.COUNT(Outbox.id), fn.MIN(Outbox.created_ms)).group_by(Outbox.peer)
    outbox = dict.fromkeys(distinct(Peer.select(Peer.party_id)), (0, now_ms))
    outbox.update((peer, (count, oldest_ms)) for peer, count, oldest_ms in tuples(waiting))
    return Load(
        live=_by_status(list(LIVE), live),
        ended_last_hour=_by_status(endings, Job.ended_ms.between(now_ms - _HOUR_MS, now_ms)),
        queued=Job.select().where(Job.hold == Reservation.QUEUED).count(),
        awaiting_approval=Job.select().where(live, Job.consent == Consent.HELD).count(),
        outbox_commands={peer: count for peer, (count, _) in outbox.items()},
        outbox_age_s={peer: max(0, now_ms - oldest_ms) / 1000 for peer, (_, oldest_ms) in outbox.items()},
    )


def _by_status(statuses: list[Status], condition: Any) -> dict[str, int]:
    counts = dict(tuples(Job.select(Job.status, fn.COUNT(Job.id)).where(condition).group_by(Job.status)))
    return {status.value: counts.get(status, 0) for status in statuses}
