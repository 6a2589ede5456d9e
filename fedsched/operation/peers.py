"""The parties that this one is paired with."""

from collections.abc import Sequence

from pydantic import BaseModel

from fedsched.core.errors import Conflict, Invalid, NotFound, suggest
from fedsched.db.models import Job, Outbox, Peer, PeerGrant
from fedsched.operation.store import Store
from fedsched.trust.keys import Card, fingerprint

# Every request between parties needs an entry. Another node's change shows within this time.
REMEMBERED_MS = 1000


class PeerView(BaseModel):
    party_id: str
    url: str
    fingerprint: str


def _view(peer: Peer) -> PeerView:
    return PeerView(party_id=peer.party_id, url=peer.url, fingerprint=fingerprint(peer.public_key))


class Peers:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._remembered: dict[str, tuple[int, Peer]] = {}

    def get(self, party_id: str) -> Peer | None:
        now_ms = self._store.now_ms()
        at_ms, peer = self._remembered.get(party_id, (0, None))
        if peer is None or not 0 <= now_ms - at_ms < REMEMBERED_MS:
            with self._store.db.read():
                peer = Peer.get_or_none(Peer.party_id == party_id)
            if peer is not None:
                self._remembered[party_id] = (now_ms, peer)
        return peer

    def require(self, party_id: str) -> Peer:
        if (peer := self.get(party_id)) is None:
            hint = suggest(party_id, [known.party_id for known in self.all()], "paired parties")
            raise NotFound(f"Party {self._store.party_id} has no entry for party {party_id!r}.", hint)
        return peer

    def all(self) -> list[PeerView]:
        with self._store.db.read():
            return [_view(peer) for peer in Peer.select().order_by(Peer.party_id)]

    def add(self, cards: Sequence[Card], url: str | None = None) -> list[PeerView]:
        """A card for a known party replaces its address and key."""
        store = self._store
        others = [card for card in cards if card.party_id != store.party_id]
        if url is not None and len(others) > 1:
            raise Invalid("--url fits one card, and several were given.", "Add that card by itself.")
        added = []
        with store.db.write():
            for card in others:
                Peer.delete().where(Peer.party_id == card.party_id).execute()
                entry = {"url": url or card.url, "public_key": card.public_key, "added_ms": store.now_ms()}
                added.append(_view(Peer.create(party_id=card.party_id, **entry)))
            store.after_commit(self._remembered.clear)
        for card in others:
            store.signals.on_outbox(card.party_id)
        return added

    def remove(self, party_id: str) -> PeerView:
        with self._store.db.write():
            peer = self.require(party_id)
            for job in Job.select(Job.job_id, Job.parties).where(Job.wake_ms >= 0):
                if any(party_id in parties for parties in job.parties.values()):
                    raise Conflict(
                        f"Party {party_id} takes part in job {job.job_id}, which has not ended.",
                        f"Wait for it, or run `fedsched job stop {job.job_id}`.",
                    )
            Peer.delete().where(Peer.party_id == party_id).execute()
            PeerGrant.delete().where(PeerGrant.peer == party_id).execute()
            Outbox.delete().where(Outbox.peer == party_id).execute()
            self._store.after_commit(self._remembered.clear)
        return _view(peer)
