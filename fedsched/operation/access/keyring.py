"""This party's present key, the same at all of its nodes.

A rotation is one commit, which holds the new key sealed with the old. Each node then opens it and replaces
its key file, so neither a crash nor a second node can leave the party with two keys.
"""

import threading

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from fedsched.core.errors import Conflict, Invalid
from fedsched.db.models import KeyChange
from fedsched.db.prepared import Prepared
from fedsched.home import Home
from fedsched.operation.access import audit
from fedsched.operation.store import Store
from fedsched.trust import succession
from fedsched.trust.identity import Identity
from fedsched.trust.keys import fingerprint, load_key, public_text, save_key
from fedsched.trust.nonces import Nonces

# How long a node may stay down after a rotation, and still find the new key by itself.
SEALED_KEPT_MS = 24 * 3_600_000

_SUCCESSOR = Prepared(lambda key: KeyChange.select(KeyChange.sealed).where(KeyChange.old_key == key))


class Keyring:
    """Holds the party's signing key, rotates it, and picks up rotations made by other nodes."""

    def __init__(self, store: Store, home: Home) -> None:
        self._store = store
        self.home = home
        self._key = load_key(home)
        self._lock = threading.RLock()
        self._erase_ms: int | None = None
        self.identity = Identity(store.party_id, self._key, store.now_ms, Nonces(home.root / "nonces"))
        self._catch_up()

    def refresh(self) -> None:
        """Takes up a rotation that another node made."""
        store = self._store
        if store.db.target.is_mysql:
            with store.db.read():
                behind = bool(_SUCCESSOR.tuples(self.identity.public_key))
            if behind or (self._erase_ms is not None and store.now_ms() > self._erase_ms):
                self._catch_up()

    def rotate(self) -> None:
        store, new = self._store, Ed25519PrivateKey.generate()
        with self._lock:
            self._catch_up()
            old_key, new_key = public_text(self._key), public_text(new)
            save_key(self.home, self._key)  # A key file that cannot be replaced must show before the commit.
            with store.db.write():
                if _SUCCESSOR.tuples(old_key):
                    raise Conflict(f"Another node of party {store.party_id} has just rotated its key.")
                KeyChange.create(
                    old_key=old_key,
                    endorsement=succession.endorse(store.party_id, self._key, new_key),
                    sealed=succession.seal(self._key, new),
                    at_ms=store.now_ms(),
                )
                audit.record(store, "key.rotate", old=fingerprint(old_key), new=fingerprint(new_key))
            self._catch_up()

    def _catch_up(self) -> None:
        store = self._store
        with self._lock:
            with store.db.read():
                changes = list(KeyChange.select().order_by(KeyChange.id))
            key = self._key
            for change in changes:
                if change.old_key == public_text(key):
                    if change.sealed is None:
                        raise Invalid(
                            f"{self.home.key_file} holds a key that party {store.party_id} has retired.",
                            "Copy the file from another of its nodes, or from a backup made since the rotation.",
                        )
                    key = succession.unseal(key, change.sealed)
            if key is not self._key:
                save_key(self.home, key)
            self._key = key
            self.identity.use(key, [change.endorsement for change in changes])
            self._erase([change for change in changes if change.sealed is not None])

    def _erase(self, sealed: list[KeyChange]) -> None:
        """For as long as a sealed key is stored, the old key and the database together give the new one."""
        store = self._store
        kept_ms = SEALED_KEPT_MS if store.db.target.is_mysql else None
        due = [each.id for each in sealed if kept_ms is None or store.now_ms() > each.at_ms + kept_ms]
        if due:
            with store.db.write(guarded=False):
                KeyChange.update(sealed=None).where(KeyChange.id.in_(due)).execute()
        self._erase_ms = min(
            (each.at_ms + SEALED_KEPT_MS for each in sealed if each.id not in due), default=None
        )
