"""Stores the grants that let peers' jobs use this party's tables and components."""

from collections.abc import Sequence
from dataclasses import asdict

from pydantic import BaseModel, Field

from fedsched.core.errors import NotFound
from fedsched.db.models import PeerGrant
from fedsched.db.prepared import Prepared
from fedsched.operation.access import audit
from fedsched.operation.access.budgets import budgets_left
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
    columns: list[str] = Field(description="Empty: all.")
    pipeline: str | None
    allow: list[str]
    min_rows: int
    runs_left: int | None = Field(description="Null: any number.")
    budget_left: dict[str, float] = Field(
        description="For each of its tables of which the peer has had noisy sums, the share of the budget left."
    )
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
            fields = asdict(grant) | {
                "id": store.new_id(),
                "created_ms": store.now_ms(),
                "expires_ms": expires_ms,
            }
            limits = {name: fields.pop(name) for name in ("columns", "pipeline", "allow", "min_rows")}
            return self._recorded("grant.add", PeerGrant.create(**fields, limits=limits))

    def _recorded(self, action: str, row: PeerGrant) -> GrantView:
        view = _view(row)
        audit.record(self._store, action, **view.model_dump(exclude={"created_at", "budget_left"}))
        return view

    def use(self, grant_ids: Sequence[str]) -> None:
        """Takes one run off each."""
        if grant_ids:
            PeerGrant.update(runs_left=PeerGrant.runs_left - 1).where(PeerGrant.id.in_(grant_ids)).execute()

    def expired(self) -> list[str]:
        return [grant_id for (grant_id,) in _EXPIRED.tuples(self._store.now_ms())]

    def remove(self, grant_id: str, action: str = "grant.remove") -> GrantView:
        with self._store.db.write():
            if (row := PeerGrant.get_or_none(PeerGrant.id == grant_id)) is None:
                raise NotFound(
                    f"Party {self._store.party_id} has no grant {grant_id!r}.", "See `fedsched grant list`."
                )
            row.delete_instance()
            return self._recorded(action, row)

    def all(self) -> list[GrantView]:
        with self._store.db.read():
            rows = PeerGrant.select().order_by(PeerGrant.created_ms, PeerGrant.id)
            return [_view(row) for row in rows]

    def in_force(self, peers: Sequence[str]) -> list[Grant]:
        rows = _IN_FORCE.rows(PeerGrant, list(peers), self._store.now_ms())
        return [_grant(row) for row in rows]


def _grant(row: PeerGrant) -> Grant:
    limits = row.limits or {}
    return Grant(row.peer, row.tables, row.components, row.show, **limits, runs_left=row.runs_left, id=row.id)


def _view(row: PeerGrant) -> GrantView:
    grant = _grant(row)
    budgets = {table: left for table, left in budgets_left(grant.peer).items() if grant.has_table(table)}
    return from_row(GrantView, row, **asdict(grant), budget_left=budgets)
