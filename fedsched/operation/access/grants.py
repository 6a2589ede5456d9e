"""What this party allows its partners."""

from collections.abc import Sequence

from pydantic import BaseModel

from fedsched.core.errors import NotFound
from fedsched.core.units import rfc3339
from fedsched.db.models import PeerGrant
from fedsched.db.prepared import Prepared
from fedsched.operation.access import audit
from fedsched.operation.access.peers import Peers
from fedsched.operation.store import Store
from fedsched.trust.policy import Grant

_IN_FORCE = Prepared(
    lambda peers, now_ms: PeerGrant.select().where(
        PeerGrant.peer.in_(peers), PeerGrant.expires_ms.is_null() | (PeerGrant.expires_ms > now_ms)
    )
)


_EXPIRED = Prepared(lambda now_ms: PeerGrant.select(PeerGrant.id).where(PeerGrant.expires_ms <= now_ms))


class GrantView(BaseModel):
    id: str
    peer: str
    tables: list[str]
    components: list[str]
    show: list[str]
    created_at: str
    expires_at: str | None


def _view(row: PeerGrant) -> GrantView:
    return GrantView(
        id=row.id,
        peer=row.peer,
        tables=row.tables,
        components=row.components,
        show=row.show,
        created_at=rfc3339(row.created_ms),
        expires_at=None if row.expires_ms is None else rfc3339(row.expires_ms),
    )


class Grants:
    def __init__(self, store: Store, peers: Peers) -> None:
        self._store = store
        self._peers = peers

    def add(self, grant: Grant, lasting_s: float | None = None) -> GrantView:
        store = self._store
        with store.db.write():
            self._peers.require(grant.peer)
            row = PeerGrant.create(
                id=store.new_id(),
                peer=grant.peer,
                tables=list(grant.tables),
                components=list(grant.components),
                show=list(grant.show),
                created_ms=store.now_ms(),
                expires_ms=None if lasting_s is None else store.now_ms() + int(lasting_s * 1000),
            )
            audit.record(store, "grant.add", **_view(row).model_dump(exclude={"created_at"}))
        return _view(row)

    def expired(self) -> list[str]:
        return [grant_id for (grant_id,) in _EXPIRED.tuples(self._store.now_ms())]

    def remove(self, grant_id: str, action: str = "grant.remove") -> GrantView:
        with self._store.db.write():
            if (row := PeerGrant.get_or_none(PeerGrant.id == grant_id)) is None:
                raise NotFound(
                    f"Party {self._store.party_id} has no grant {grant_id!r}.", "See `fedsched grant list`."
                )
            row.delete_instance()
            audit.record(self._store, action, **_view(row).model_dump(exclude={"created_at"}))
        return _view(row)

    def all(self) -> list[GrantView]:
        with self._store.db.read():
            return [_view(row) for row in PeerGrant.select().order_by(PeerGrant.created_ms, PeerGrant.id)]

    def in_force(self, peers: Sequence[str]) -> list[Grant]:
        rows = _IN_FORCE.rows(PeerGrant, list(peers), self._store.now_ms())
        return [Grant(row.peer, row.tables, row.components, row.show) for row in rows]
