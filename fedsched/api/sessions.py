"""Authenticates a dashboard session by a cookie, together with a header that only its origin knows.

Browsers send a cookie to every port of a host, and with requests that other sites cause. So the cookie is
worth nothing without the header, whose value the page keeps in its origin's own storage; and a script that
reads that storage still lacks the cookie.
"""

import hashlib
import secrets
from typing import Any

from flask import Response, after_this_request, g, request

from fedsched.api.node import node
from fedsched.core.errors import Unauthenticated, Unavailable
from fedsched.operation.access.sign_ins import SESSION_LIFE_S
from fedsched.trust.roles import User

PROOF_HEADER = "X-Fedsched-Proof"


def is_from_page() -> bool:
    return PROOF_HEADER in request.headers


def _cookie_name(proof: str) -> str:
    return f"fedsched_{proof.partition('.')[0]}"


def _secret() -> str:
    proof = request.headers.get(PROOF_HEADER, "")
    return f"{request.cookies.get(_cookie_name(proof), '')} {proof}"


def caller() -> User:
    me = node().identity.party_id
    if (user := node().sign_ins.holder(_secret())) is None:
        raise Unauthenticated(f"This browser is not signed in at party {me}.", "Run `fedsched ui`.")
    if not node().page_requests.acquire(blocking=False):
        raise Unavailable(f"Party {me} is busy with other open pages.", "Try again in a moment.")
    g.page_request = True
    after_this_request(_uncached)
    return user


def _uncached(response: Any) -> Any:
    """A proxy knows not to keep a reply to a token, but may keep one to a cookie."""
    response.headers["Cache-Control"] = "no-store"
    return response


def release(error: BaseException | None) -> None:
    if g.pop("page_request", False):
        node().page_requests.release()


def sign_in(user: User, response: Response) -> None:
    """Each party and origin has a cookie of its own, so parties that share a host leave each other's alone."""
    origin = request.headers.get("Origin", "")
    tag = hashlib.sha256(f"{node().identity.party_id} {origin}".encode()).hexdigest()[:12]
    cookie, proof = secrets.token_urlsafe(32), f"{tag}.{secrets.token_urlsafe(32)}"
    node().sign_ins.begin(f"{cookie} {proof}", user.name)
    secure = request.is_secure or origin.startswith("https:")
    response.set_cookie(
        _cookie_name(proof), cookie, SESSION_LIFE_S, secure=secure, httponly=True, samesite="Strict"
    )
    response.headers[PROOF_HEADER] = proof


def sign_out(response: Response) -> None:
    if is_from_page() and "page_request" in g:
        node().sign_ins.end(_secret())
        response.delete_cookie(_cookie_name(request.headers[PROOF_HEADER]))
