"""Users' tokens. Only hashes are stored; a token has 256 random bits, so a fast hash is enough."""

import hashlib
import re
import secrets

from pydantic import BaseModel, Field

from fedsched.core.errors import Conflict, Invalid, NotFound
from fedsched.db.models import Token
from fedsched.db.prepared import Prepared
from fedsched.operation import schedules
from fedsched.operation.access import audit
from fedsched.operation.rows import from_row
from fedsched.operation.store import Store
from fedsched.trust.roles import HOME_USER, Role, User

# Without a colon or a bracket, no user can pass for a partner or the server in the audit record.
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.@-]{0,63}")
_HOLDER = Prepared(lambda hash_: Token.select(Token.name, Token.role).where(Token.hash == hash_))


class TokenView(BaseModel):
    """A user's token, without its secret."""

    name: str
    role: Role
    created_at: str
    created_by: str


class IssuedToken(TokenView):
    """A new token, with its secret."""

    token: str = Field(description="Shown this once.")


def hash_secret(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def _check_name(name: str) -> None:
    if not _NAME.fullmatch(name):
        raise Invalid(
            f"{name[:80]!r} cannot be a user's name.",
            "Use up to 64 letters, digits, '_', '.', '@' and '-', and begin with a letter or digit.",
        )
    if name.casefold() == HOME_USER.name:
        raise Invalid(
            f"The user {HOME_USER.name} is built in: its token is the file `token` in the party's folder.",
            "Use another name. To replace that token, write a new one there and restart the server.",
        )


def create(store: Store, name: str, role: Role) -> IssuedToken:
    _check_name(name)
    token = f"fs_{secrets.token_urlsafe(32)}"
    with store.db.write():
        if Token.get_or_none(Token.name == name) is not None:
            raise Conflict(
                f"Party {store.party_id} already has a token for {name}.",
                f"Use another name, or run `fedsched token revoke {name}` first.",
            )
        row = Token.create(
            name=name,
            role=role.value,
            hash=hash_secret(token),
            created_ms=store.now_ms(),
            created_by=store.actor.get(),
        )
        audit.record(store, "token.create", name=name, role=role.value)
    return from_row(IssuedToken, row, token=token)


def revoke(store: Store, name: str) -> TokenView:
    _check_name(name)
    with store.db.write():
        if (row := Token.get_or_none(Token.name == name)) is None:
            raise NotFound(f"Party {store.party_id} has no token for {name}.", "See `fedsched token list`.")
        row.delete_instance()
        audit.record(store, "token.revoke", name=row.name, role=row.role)
        schedules.pause_all(store, f"The token of {name} was revoked.", name)
    return from_row(TokenView, row)


def listed(store: Store) -> list[TokenView]:
    with store.db.read():
        return [from_row(TokenView, row) for row in Token.select().order_by(Token.name)]


def holder(store: Store, token: str) -> User | None:
    """Read for every request and never cached, so a revocation holds at once on every node."""
    with store.db.read():
        return next((User(name, Role(role)) for name, role in _HOLDER.tuples(hash_secret(token))), None)
