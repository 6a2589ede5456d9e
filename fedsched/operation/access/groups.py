"""Stores groups: named sets of parties, for which `@NAME` stands in grants, job files and offers."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from pydantic import BaseModel, Field

from fedsched.core.errors import Invalid, NotFound
from fedsched.db.models import GroupMember
from fedsched.operation.access import audit
from fedsched.operation.access.grants import Grants
from fedsched.operation.access.memberships import members_by_group, members_of
from fedsched.operation.access.peers import Peers, PeerView, Reach
from fedsched.operation.store import Store
from fedsched.trust.keys import Card

# With its @, a name must fit where a party's id does.
_NAME = r"[A-Za-z0-9][A-Za-z0-9_.-]{0,62}"


class GroupView(BaseModel):
    """A group, and its members."""

    name: str
    members: list[str] = Field(description="This party is one if its own card was added.")


class GroupAdded(GroupView):
    """A group that has just been given members."""

    peers: list[PeerView] = Field(description="The other parties on the cards, as they are now stored.")
    notes: list[str]


@dataclass(frozen=True)
class Groups:
    """Adds members to groups, and takes them out."""

    store: Store
    peers: Peers
    grants: Grants

    def add(self, name: str, cards: Sequence[Card], reach: Reach) -> GroupAdded:
        """A party that is paired already keeps its entry, so an old card in a shared folder undoes nothing."""
        name, by_party = name.removeprefix("@"), {card.party_id: card for card in cards}
        if not re.fullmatch(_NAME, name):
            raise Invalid(
                f"{name[:100]!r} cannot be a group's name.",
                "Give the name before the cards, in at most 63 letters, digits, '.', '_' and '-'.",
            )
        if not cards or reach.url or reach.via:
            raise Invalid(
                "A group needs cards, and takes no url or via.", "Set those with `fedsched peer add`."
            )
        if twice := [card.party_id for card in cards if card != by_party[card.party_id]]:
            raise Invalid(f"Two different cards are of party {twice[0]}.", "Ask it which is its present one.")
        with self.store.db.write():
            known = {party: peer for party in by_party if (peer := self.peers.get(party))}
            new = [card for party, card in by_party.items() if party not in known]
            self.peers.add([card for card in new if card.url], reach)
            self.peers.add([card for card in new if not card.url], Reach())
            joined = sorted(by_party.keys() - members_by_group().get(name, []))
            for party in joined:
                GroupMember.create(group_name=name, party_id=party)
            if joined:
                audit.record(self.store, "group.add", name=name, members=joined)
            notes = [
                f"Party {party} keeps the {what} that is stored here, and its card has another. "
                "To take the card's, use `fedsched peer add`."
                for party, peer in known.items()
                for what, same in (
                    ("key", peer.public_key == by_party[party].public_key),
                    ("address", peer.url == (by_party[party].url or "")),
                )
                if not same
            ]
            granted = [grant.id for grant in self.grants.all() if grant.peer == f"@{name}"]
            if granted and (others := [party for party in joined if party != self.store.party_id]):
                notes.append(
                    f"The group's grants ({', '.join(granted)}) now hold for {', '.join(others)} too."
                )
            peers = [peer for peer in self.peers.all() if peer.party_id in by_party]
            return GroupAdded(name=name, members=members_of(name), peers=peers, notes=notes)

    def all(self) -> list[GroupView]:
        with self.store.db.read():
            return [GroupView(name=name, members=members) for name, members in members_by_group().items()]

    def remove(self, name: str, parties: Sequence[str] = ()) -> GroupView:
        """Takes these out, or else all, and returns those. They stay paired. An empty group loses its grants."""
        name = name.removeprefix("@")
        with self.store.db.write():
            members = members_of(name)
            if strangers := [party for party in parties if party not in members]:
                hint = f"Its members are: {', '.join(members)}."
                raise NotFound(f"Party {strangers[0][:100]!r} is not in group {name}.", hint)
            leaving = sorted(set(parties or members))
            if leaving == members:
                for grant in self.grants.all():
                    if grant.peer == f"@{name}":
                        self.grants.remove(grant.id)
            GroupMember.delete().where(
                GroupMember.group_name == name, GroupMember.party_id.in_(leaving)
            ).execute()
            audit.record(self.store, "group.remove", name=name, members=leaving)
        return GroupView(name=name, members=leaving)
