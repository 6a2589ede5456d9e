"""Work on a party's database and files that needs no running server."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from fedsched.core.errors import Invalid
from fedsched.core.protocol.encoding import parse
from fedsched.home import Home
from fedsched.operation import presence
from fedsched.operation.access.grants import Grants
from fedsched.operation.access.groups import Groups
from fedsched.operation.access.peers import Peers, Reach
from fedsched.operation.backup import restoring, writing
from fedsched.operation.store import Store
from fedsched.server import checking
from fedsched.server.creation import card_of
from fedsched.server.wiring import open_store, read_token
from fedsched.settings import check_url, load_settings
from fedsched.trust.keys import Card, load_key
from fedsched.trust.policy import Grant


class Offline:
    """Pairing, for a party whose server is not running."""

    def __init__(self, home: Home, store: Store) -> None:
        self._home = home
        self._store = store

    def _peers(self) -> Peers:
        presence.open_database(self._home, self._store.data, self._store.db.target, self._store.party_id)
        return Peers(self._store)

    def card(self) -> dict[str, Any]:
        return card_of(self._home, self._store.settings)

    def peers(self) -> list[dict[str, Any]]:
        return [peer.model_dump() for peer in self._peers().all()]

    def add_peers(
        self, cards: Sequence[dict[str, Any]], url: str | None = None, **reach: Any
    ) -> list[dict[str, Any]]:
        try:
            url = url and check_url(url)
        except ValueError as error:
            raise Invalid(f"--url {error}.") from None
        added = self._peers().add([parse(Card, card) for card in cards], parse(Reach, {"url": url, **reach}))
        return [peer.model_dump() for peer in added]

    def _groups(self) -> Groups:
        peers = self._peers()
        return Groups(self._store, peers, Grants(self._store, peers))

    def groups(self) -> list[dict[str, Any]]:
        return [group.model_dump() for group in self._groups().all()]

    def add_group(self, name: str, cards: Sequence[dict[str, Any]], **reach: Any) -> dict[str, Any]:
        return (
            self._groups().add(name, [parse(Card, card) for card in cards], parse(Reach, reach)).model_dump()
        )

    def grant(self, peer: str, **granted: Any) -> dict[str, Any]:
        return Grants(self._store, self._peers()).add(Grant(peer, **granted)).model_dump()


@contextmanager
def offline(home: Home) -> Iterator[Offline]:
    store = open_store(home, load_settings(home))
    try:
        yield Offline(home, store)
    finally:
        store.db.close()


def back_up(home: Home, file: Path, passphrase: str | None = None) -> dict[str, Any]:
    store = open_store(home, load_settings(home))
    # Without either, the backup would not restore to a party that starts.
    load_key(home)
    read_token(home)
    with closing(store.db):
        return writing.back_up(home, store, file, passphrase).model_dump()


def restore(
    home: Home, file: Path, database: str | None = None, passphrase: str | None = None
) -> dict[str, Any]:
    return restoring.restore(file, home, database, open_store, passphrase).model_dump()


def check(home: Home) -> dict[str, Any]:
    store = open_store(home, load_settings(home))
    with closing(store.db):
        try:
            return checking.check(home, store).model_dump()
        except OSError as error:
            message = f"{error.filename or home.root} cannot be read: {error.strerror}."
            raise Invalid(message, "Run this as the party's user.") from None
