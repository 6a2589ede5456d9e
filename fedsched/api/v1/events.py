"""Routes that report jobs' changes: an event stream, and webhooks."""

from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any, get_args

from flask import Response
from pydantic import BaseModel, Field

from fedsched.api.node import node, services
from fedsched.api.user_auth import Query, list_of, respond, routes
from fedsched.core.errors import Unavailable
from fedsched.operation import webhooks
from fedsched.operation.views import job_events

blueprint = routes("events")

_STREAM: dict[str, Any] = {
    "description": "Events named `job`, each with a job as lists show it.",
    "content": {"text/event-stream": {}},
}


class Listening(Query):
    """Which jobs to stream, and for how long."""

    job: str | None = Field(default=None, description="This job only. The stream then ends with it.")
    wait: float = Field(
        default=300, ge=0, le=300, description="Seconds until the stream ends; then ask again."
    )


class NewWebhook(BaseModel):
    """An address to call, and on which events."""

    url: str = Field(max_length=2000)
    events: list[webhooks.Event] = Field(default=list(get_args(webhooks.Event)), min_length=1)
    allow_plain_http: bool = False


class WebhookPath(BaseModel):
    """Names a webhook."""

    webhook_id: str


@blueprint.get("/events", responses={200: _STREAM})
def stream_events(query: Listening) -> Response:
    """Server-sent events: first every live job, then each job as it changes."""
    store, views, job_id = services().store, services().views, None
    if query.job is not None:
        with store.db.read():
            job_id = services().jobs.find(query.job).job_id

    def events() -> Iterator[str]:
        for news in job_events.changes(store, views, job_id, query.wait):
            # Writing something each time is how a listener that has gone is noticed.
            yield "".join(f"event: job\ndata: {job.model_dump_json()}\n\n" for job in news) or ":\n\n"

    place = ExitStack()
    if not place.enter_context(node().may_wait()):
        raise Unavailable(f"Party {store.party_id} has too many listeners.", "Ask again in a moment.")
    response = Response(
        events(),
        mimetype="text/event-stream",
        headers={"Cache-Control": "no-store", "X-Accel-Buffering": "no"},
    )
    response.call_on_close(place.close)
    return response


@blueprint.get("/webhooks", responses={200: list_of(webhooks.WebhookView)})
def list_webhooks() -> Response:
    """The webhooks, and how their calls fare."""
    return respond(webhooks.listed(services().store))


@blueprint.post("/webhooks", responses={200: webhooks.NewWebhookView})
def add_webhook(body: NewWebhook) -> Response:
    """Have an address called when a job ends or needs approval."""
    return respond(webhooks.add(services().store, body.url, body.events, body.allow_plain_http))


@blueprint.delete("/webhooks/<webhook_id>", responses={200: webhooks.WebhookView})
def remove_webhook(path: WebhookPath) -> Response:
    """Remove a webhook, with the calls that it has yet to take."""
    return respond(webhooks.remove(services().store, path.webhook_id))
