"""Stores webhooks, and queues their calls in the outbox when an event happens."""

import base64
import json
import secrets
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Literal
from urllib.parse import urlsplit

from pydantic import BaseModel, Field

from fedsched.core.errors import Invalid, NotFound
from fedsched.core.units import rfc3339
from fedsched.db.models import Job, Outbox, Webhook
from fedsched.db.prepared import Prepared
from fedsched.home import is_loopback
from fedsched.operation.access import audit
from fedsched.operation.rows import from_row
from fedsched.operation.store import Store

Event = Literal["job.ended", "job.needs_approval", "schedule.refused", "schedule.skipped"]

# A webhook's outbox rows have this and its id as their `peer`. No party id holds a colon.
PEER_PREFIX = "webhook:"
SECRET_PREFIX = "whsec_"

_ALL = Prepared(lambda: Webhook.select().order_by(Webhook.created_ms, Webhook.id))


class WebhookView(BaseModel):
    """A webhook, and the state of its deliveries."""

    id: str
    url: str
    events: list[Event]
    created_at: str
    undelivered: int
    problem: str | None = Field(description="Why its calls fail, while they do.")


class NewWebhookView(WebhookView):
    """A new webhook, with its signing secret."""

    secret: str = Field(description="For checking the calls' signatures. It is shown this once.")


def _view(row: Webhook) -> WebhookView:
    waiting = Outbox.select(Outbox.problem).where(Outbox.peer == PEER_PREFIX + row.id)
    oldest = waiting.order_by(Outbox.id).get_or_none()
    return from_row(WebhookView, row, undelivered=waiting.count(), problem=oldest and oldest.problem)


def add(store: Store, url: str, events: Sequence[Event], allow_plain_http: bool) -> NewWebhookView:
    try:
        parts = urlsplit(url)
        hostname = (
            parts.hostname
            if parts.scheme in ("http", "https") and parts.port != 0 and url.isascii()
            else None
        )
    except ValueError:
        hostname = None
    if not hostname or not url.isprintable() or " " in url:
        raise Invalid(
            "A webhook's address must be a URL.", "Write it like https://chat.example.org/hooks/fedsched."
        )
    if parts.scheme == "http" and not (
        is_loopback(hostname) or allow_plain_http or store.settings.allow_plain_http
    ):
        raise Invalid(
            f"Calls to {hostname} would not be encrypted.",
            "Use an https:// address, or add --allow-plain-http.",
        )
    secret = SECRET_PREFIX + base64.b64encode(secrets.token_bytes(32)).decode()
    with store.db.write():
        row = Webhook.create(
            id=store.new_id(), url=url, secret=secret, events=sorted(set(events)), created_ms=store.now_ms()
        )
        audit.record(store, "webhook.add", id=row.id, host=hostname, events=row.events)
        return NewWebhookView(**dict(_view(row)), secret=secret)


def listed(store: Store) -> list[WebhookView]:
    with store.db.read():
        return [_view(row) for row in _ALL.rows(Webhook)]


def get(store: Store, webhook_id: str) -> Webhook | None:
    with store.db.read():
        return Webhook.get_or_none(Webhook.id == webhook_id)


def remove(store: Store, webhook_id: str) -> WebhookView:
    with store.db.write():
        if (row := get(store, webhook_id)) is None:
            raise NotFound(
                f"Party {store.party_id} has no webhook {webhook_id[:100]!r}.", "See `fedsched webhook list`."
            )
        view = _view(row)
        row.delete_instance()
        Outbox.delete().where(Outbox.peer == PEER_PREFIX + row.id).execute()
        audit.record(store, "webhook.remove", id=row.id)
    return view


def notify(store: Store, event: Event, job: Job) -> None:
    names = ("job_id", "name", "experiment", "initiator", "user", "run", "status")
    reason = job.reason["text"] if job.reason and event == "job.ended" else None
    post(store, event, {**{name: getattr(job, name) for name in names}, "reason": reason})


def post(store: Store, event: Event, facts: Mapping[str, object]) -> None:
    """Inside the transaction of the change, so a call is neither lost nor made for what did not happen."""
    for row in _ALL.rows(Webhook):
        if event in row.events:
            body = {
                "type": event,
                "timestamp": rfc3339(store.now_ms()),
                "data": {"party_id": store.party_id, **facts},
            }
            peer, path = PEER_PREFIX + row.id, f"msg_{store.new_id()}"
            # The outbox row names no job, so that the job's ending does not drop it, nor its reason mention it.
            no_job = {"job_id": "", "run": 0, "lasting": True}
            Outbox.create(
                owner=store.node,
                peer=peer,
                path=path,
                body=json.dumps(body),
                created_ms=store.now_ms(),
                **no_job,
            )
            store.after_commit(partial(store.signals.outbox_filled, peer))
