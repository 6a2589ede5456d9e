"""Stores the state of the FATE Flow API: its clients' key, the nonces seen, and the submitted DSL and conf."""

import hashlib
import secrets
from typing import Any

from pydantic import BaseModel

from fedsched.core.units import rfc3339
from fedsched.db.models import FateFiles, FlowKey, FlowNonce, Job
from fedsched.operation.access import audit
from fedsched.operation.store import Store


class FlowStatus(BaseModel):
    """Whether FATE's clients are served."""

    enabled: bool
    app_key: str | None = None
    enabled_at: str | None = None
    enabled_by: str | None = None


class Credentials(BaseModel):
    """The key that FATE's clients sign their requests with."""

    app_key: str
    secret_key: str


def key(store: Store) -> FlowKey | None:
    """Read for every request and never cached, so a change holds at once on every node."""
    with store.db.read():
        return FlowKey.get_or_none()


def status(store: Store) -> FlowStatus:
    if (row := key(store)) is None:
        return FlowStatus(enabled=False)
    return FlowStatus(
        enabled=True, app_key=row.app_key, enabled_at=rfc3339(row.created_ms), enabled_by=row.created_by
    )


def enable(store: Store) -> Credentials:
    with store.db.write():
        row = key(store) or FlowKey.create(
            app_key=store.new_id(),
            secret=f"fs_{secrets.token_urlsafe(32)}",
            created_ms=store.now_ms(),
            created_by=store.actor.get(),
        )
        audit.record(store, "flow.enable", app_key=row.app_key)
    return Credentials(app_key=row.app_key, secret_key=row.secret)


def disable(store: Store) -> None:
    with store.db.write():
        if (row := key(store)) is not None:
            row.delete_instance()
            FlowNonce.delete().execute()
            audit.record(store, "flow.disable", app_key=row.app_key)


def is_first_use(store: Store, nonce: str, expires_ms: int) -> bool:
    """Kept in the database, so that neither another node nor a restart lets a request in twice."""
    digest = hashlib.sha256(nonce.encode()).hexdigest()
    with store.db.write():
        FlowNonce.delete().where(FlowNonce.expires_ms < store.now_ms()).execute()
        if FlowNonce.get_or_none(FlowNonce.digest == digest) is not None:
            return False
        FlowNonce.create(digest=digest, expires_ms=expires_ms)
    return True


def keep_files(store: Store, job_id: str, dsl: dict[str, Any], conf: dict[str, Any]) -> None:
    with store.db.write():
        if Job.select().where(Job.job_id == job_id, ~Job.deleted).exists():
            FateFiles.create(job_id=job_id, dsl=dsl, conf=conf)


def files(store: Store, job_id: str) -> FateFiles | None:
    with store.db.read():
        return FateFiles.get_or_none(FateFiles.job_id == job_id)
