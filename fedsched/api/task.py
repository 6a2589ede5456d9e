"""/task: what a running task may do with its own credential, whatever language it is written in."""

import json
from typing import Annotated

from flask import Blueprint, Response, g, request
from pydantic import BaseModel, Field

from fedsched.api.node import node, services
from fedsched.api.user_auth import bearer_token, json_body, respond, whole_body
from fedsched.core.errors import Invalid, Unauthenticated, Unavailable
from fedsched.core.names import Id, Name
from fedsched.core.protocol.encoding import parse
from fedsched.core.protocol.reports import Count
from fedsched.scheduler.tasks.http_api import TaskApi
from fedsched.worker.engine import Metric
from fedsched.worker.mailbox import NAME_LENGTH_MAX

PREFIX = "/task/"
_BYTES = "application/octet-stream"

blueprint = Blueprint("task", __name__, url_prefix=PREFIX)

Label = Annotated[str, Field(min_length=1, max_length=NAME_LENGTH_MAX)]


class MessageAddress(BaseModel):
    """Names one message. The task numbers them, so a request may be repeated, and may go to any node."""

    name: Label
    number: Count
    role: Name
    party: Id | None = None
    wait: float = Field(default=30, ge=0, le=60)


class NewMetric(BaseModel):
    """A number that the task reports."""

    name: Label
    value: float
    iteration: int | None = Field(default=None, gt=-(2**63), lt=2**63)


class Progress(BaseModel):
    """How far the task has come."""

    fraction: float = Field(ge=0, le=1)


def is_from_task() -> bool:
    return request.path.startswith(PREFIX)


def admit() -> None:
    if (key := node().task_tokens.holder(bearer_token())) is None:
        raise Unauthenticated(
            f"Party {services().store.party_id} needs a task's token here.",
            "A task finds its own in FEDSCHED_TASK_TOKEN.",
        )
    g.desk = TaskApi(services(), key)
    services().store.actor.set(f"task:{key.job_id}/{key.step}")


def _desk() -> TaskApi:
    desk: TaskApi = g.desk
    return desk


@blueprint.get("/self")
def describe() -> Response:
    return respond(_desk().view())


@blueprint.put("/messages")
def send() -> Response:
    to = parse(MessageAddress, request.args.to_dict())
    if not request.is_json and request.mimetype != _BYTES:
        raise Invalid(f"A message's Content-Type must be application/json or {_BYTES}.")
    value = json_body() if request.is_json else whole_body()
    with node().may_wait(patience_s=1) as allowed:
        if not allowed:
            raise Unavailable(f"Party {services().store.party_id} is busy.", "Send the message again.")
        _desk().send(to.name, to.number, to.role, to.party, value)
    return Response(status=204)


@blueprint.get("/messages")
def receive() -> Response:
    source = parse(MessageAddress, request.args.to_dict())
    with node().may_wait(patience_s=min(source.wait, 1)) as allowed:
        wait_s = source.wait if allowed else 0
        found = _desk().receive(source.name, source.number, source.role, source.party, wait_s)
    if not found:
        return Response(status=204)
    if isinstance(value := found[0], bytes):
        return Response(value, mimetype=_BYTES)
    try:
        return Response(json.dumps(value, allow_nan=False), mimetype="application/json")
    except (TypeError, ValueError, RecursionError):
        raise Invalid(
            f"Message {source.name!r} holds what JSON cannot carry.",
            "Have its sender send JSON-like data, or bytes alone.",
        ) from None


@blueprint.post("/metrics")
def metric() -> Response:
    given = parse(NewMetric, json_body())
    services().runner.on_progress(_desk().key, None, [Metric(given.name, given.value, given.iteration)])
    return Response(status=204)


@blueprint.put("/progress")
def progress() -> Response:
    services().runner.on_progress(_desk().key, parse(Progress, json_body()).fraction, [])
    return Response(status=204)
