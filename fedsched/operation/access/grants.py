"""Stores the grants that let peers' jobs use this party's tables and components."""

from collections.abc import Sequence
from dataclasses import asdict

from pydantic import BaseModel

from fedsched.core.errors import NotFound
from fedsched.db.models import PeerGrant
from fedsched.db.prepared import Prepared
from fedsched.operation.access import audit
from fedsched.operation.access.peers import Peers
from fedsched.operation.rows import from_row
from fedsched.operation.store import Store
from fedsched.trust.policy import Grant

_IN_FORCE = Prepared(
    lambda peers, now_ms: PeerGrant.select().where(
        PeerGrant.peer.in_(peers), PeerGrant.expires_ms.is_null() | (PeerGrant.expires_ms > now_ms)
    )
)


_EXPIRED = Prepared(lambda now_ms: PeerGrant.select(PeerGrant.id).where(PeerGrant.expires_ms <= now_ms))


class GrantView(BaseModel):
    """A grant to a peer."""

    id: str
    peer: str
    tables: list[str]
    components: list[str]
    show: list[str]
    created_at: str
    expires_at: str | None


class Grants:
    """Adds, lists and removes grants, and finds those in force."""

    def __init__(self, store: Store, peers: Peers) -> None:
        self._store = store
        self._peers = peers

    def add(self, grant: Grant, lasting_s: float | None = None) -> GrantView:
        store = self._store
        with store.db.write():
            self._peers.require(grant.peer)
            expires_ms = None if lasting_s is None else store.now_ms() + int(lasting_s * 1000)
            row = PeerGrant.create(
                id=store.new_id(), created_ms=store.now_ms(), expires_ms=expires_ms, **asdict(grant)
            )
            audit.record(store, "grant.add", **from_row(GrantView, row).model_dump(exclude={"created_at"}))
        return from_row(GrantView, row)

    def expired(self) -> list[str]:
        return [grant_id for (grant_id,) in _EXPIRED.tuples(self._store.now_ms())]

    def remove(self, grant_id: str, action: str = "grant.remove") -> GrantView:
        with self._store.db.write():
            if (row := PeerGrant.get_or_none(PeerGrant.id == grant_id)) is None:
                raise NotFound(
                    f"Party {self._store.party_id} has no grant {grant_id!r}.", "See `fedsched grant list`."
                )
            row.delete_instance()
            audit.record(self._store, action, **from_row(GrantView, row).model_dump(exclude={"created_at"}))
        return from_row(GrantView, row)

    def all(self) -> list[GrantView]:
        with self._store.db.read():
            rows = PeerGrant.select().order_by(PeerGrant.created_ms, PeerGrant.id)
            return [from_row(GrantView, row) for row in rows]

    def in_force(self, peers: Sequence[str]) -> list[Grant]:
        rows = _IN_FORCE.rows(PeerGrant, list(peers), self._store.now_ms())
        return [Grant(row.peer, row.tables, row.components, row.show) for row in rows]
