"""Routes that list and verify the audit record."""

from flask import Response
from pydantic import Field

from fedsched.api.node import services
from fedsched.api.user_auth import Query, list_of, respond, routes
from fedsched.operation.access import audit

blueprint = routes("audit")


class EntryChoice(Query):
    """Filters the audit record."""

    job: str | None = Field(default=None, description="A full job id; deleted jobs keep their entries.")
    actor: str | None = None
    action: str | None = None
    before: int | None = Field(default=None, ge=0, lt=2**62, description="Only entries with a lower number.")
    max_size: int = Field(default=100, ge=1, le=10_000)


class NotedHead(Query):
    """What a verification must find in the record."""

    head: str | None = Field(default=None, max_length=64, description="A head hash that was noted earlier.")


@blueprint.get("/audit", responses={200: list_of(audit.EntryView)})
def list_audit(query: EntryChoice) -> Response:
    """Who did what at this party, newest first."""
    return respond(
        audit.newest(services().store, query.job, query.actor, query.action, query.before, query.max_size)
    )


@blueprint.get("/audit/verification", responses={200: audit.Verification})
def verify_audit(query: NotedHead) -> Response:
    """Check that no entry has been changed or removed."""
    return respond(audit.verify(services().store, query.head))
