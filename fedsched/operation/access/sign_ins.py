"""Browser sessions and one-time sign-in links. Each is tied to a user's token, and ends when that is revoked."""

import hmac
import secrets

from fedsched.db.models import SignIn, Token
from fedsched.operation.access.tokens import hash_secret
from fedsched.operation.store import Store
from fedsched.trust.roles import HOME_USER, Role, User

LINK_LIFE_S = 120
SESSION_LIFE_S = 7 * 86400
KEPT_FOR_A_USER = 100


class SignIns:
    """Creates, checks and ends sessions and sign-in links."""

    def __init__(self, store: Store, home_token: str) -> None:
        self._store = store
        self._home_token = home_token

    def link(self, name: str) -> str:
        """Returns the code, which `redeem` takes once."""
        self._add(code := secrets.token_urlsafe(32), name, True, LINK_LIFE_S)
        return code

    def redeem(self, code: str) -> User | None:
        with self._store.db.write():
            if (user := self.holder(code, is_link=True)) is not None:
                self.end(code)
            return user

    def begin(self, secret: str, name: str) -> None:
        self._add(secret, name, False, SESSION_LIFE_S)

    def holder(self, secret: str, is_link: bool = False) -> User | None:
        """The signed-in user. Never cached, so a revocation holds at once on every node."""
        with self._store.db.read():
            row = SignIn.get_or_none(hash=hash_secret(secret), is_link=is_link)
            if row is None or row.expires_ms <= self._store.now_ms():
                return None
            seal, user = self._seal(secret, row.user)
        return user if hmac.compare_digest(seal, row.seal) else None

    def end(self, secret: str) -> None:
        with self._store.db.write():
            SignIn.delete().where(SignIn.hash == hash_secret(secret)).execute()

    def _add(self, secret: str, name: str, is_link: bool, life_s: int) -> None:
        with self._store.db.write():
            now_ms = self._store.now_ms()
            own = SignIn.select().where(SignIn.user == name, SignIn.is_link == is_link)
            surplus = [row.hash for row in own.order_by(SignIn.expires_ms.desc())][KEPT_FOR_A_USER - 1 :]
            SignIn.delete().where((SignIn.expires_ms <= now_ms) | SignIn.hash.in_(surplus)).execute()
            SignIn.create(
                hash=hash_secret(secret),
                user=name,
                seal=self._seal(secret, name)[0],
                is_link=is_link,
                expires_ms=now_ms + 1000 * life_s,
            )

    def _seal(self, secret: str, name: str) -> tuple[str, User | None]:
        """Ties a sign-in to the user's present token, so that a later token of that name does not revive it."""
        if name == HOME_USER.name:
            return hash_secret(secret + self._home_token), HOME_USER
        if (token := Token.get_or_none(Token.name == name)) is None:
            return "", None
        return hash_secret(secret + token.hash), User(name, Role(token.role))
