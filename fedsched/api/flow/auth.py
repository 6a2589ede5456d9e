"""Checks the signature of a request from FATE's clients, and wraps the reply in FATE's envelope."""

import base64
import hmac
import json
from typing import Annotated, Any, TypeVar

from flask import Response, g, request
from pydantic import BaseModel, ConfigDict, StringConstraints, ValidationError

from fedsched.api.access import role_needed
from fedsched.api.node import services
from fedsched.api.user_auth import json_body, refuse_malformed, whole_body
from fedsched.core import errors
from fedsched.core.errors import FedschedError, Forbidden, Invalid, Unauthenticated
from fedsched.operation import flow
from fedsched.trust.roles import Role, User

PREFIX = "/v1/"
UPLOAD = f"{PREFIX}data/upload"
WINDOW_MS = 60_000
# No named user can have brackets.
FLOW_USER = User("(flow)", Role.SUBMITTER)

EXCEPTION, BAD_ARGUMENT, NOT_FOUND, REFUSED = 100, 101, 102, 103
_CODES = {
    errors.Invalid: BAD_ARGUMENT,
    errors.NotFound: NOT_FOUND,
    errors.Conflict: REFUSED,
    errors.Forbidden: 108,
    errors.Unauthenticated: 109,
}

Word = Annotated[str, StringConstraints(max_length=4096)]


class Request(BaseModel):
    """The base of requests. The clients send their local options too, and ids as numbers or as text."""

    model_config = ConfigDict(extra="ignore", coerce_numbers_to_str=True, protected_namespaces=())


R = TypeVar("R", bound=Request)


def is_from_client() -> bool:
    return request.path.startswith(PREFIX)


def is_upload() -> bool:
    return request.path == UPLOAD and request.mimetype == "multipart/form-data"


def admit() -> None:
    """The header APP_KEY is never read: gunicorn and proxies rightly drop names with an underscore.

    There is one app key, and the signature covers it, so the header would add nothing.
    """
    store = services().store
    me = store.party_id
    if (key := flow.key(store)) is None:
        raise Unauthenticated(
            f"Party {me} does not serve FATE's clients.", "An admin there can run `fedsched flow enable`."
        )
    remedy = "Give `flow init` or `pipeline init` the --app-key and --secret-key that `fedsched flow enable` prints."
    timestamp, nonce, signature = (
        request.headers.get(name, "") for name in ("Timestamp", "Nonce", "Signature")
    )
    if not (timestamp.isascii() and timestamp.isdigit() and len(timestamp) < 16 and nonce and signature):
        raise Unauthenticated(f"Party {me} needs a signed request.", remedy)
    _check_time(int(timestamp))

    # FATE's scheme leaves an uploaded file out, and one of its clients leaves `{}` out.
    body = b"" if is_upload() else whole_body()
    target = request.environ["RAW_URI"].removesuffix("?")
    head = [part.encode("latin-1") for part in (timestamp, nonce, key.app_key, target)]
    expected = (
        base64.b64encode(hmac.digest(key.secret.encode(), b"\n".join([*head, signed, b""]), "sha1"))
        for signed in ([body, b""] if body == b"{}" else [body])
    )
    if not any(hmac.compare_digest(each, signature.encode("latin-1")) for each in expected):
        raise Unauthenticated(f"The request is not signed with the key of party {me}.", remedy)
    # Twice the window, for the clock of another node.
    if not flow.is_first_use(store, nonce, int(timestamp) + 2 * WINDOW_MS):
        raise Unauthenticated(
            f"Party {me} has had this very request before.", "Sign it anew, with another nonce."
        )
    _check_time(int(timestamp))  # A body that came slowly enough could have outlasted its nonce.

    g.user = FLOW_USER.name
    store.actor.set(FLOW_USER.name)
    if request.endpoint is not None and not FLOW_USER.role.includes(role_needed(request.endpoint)):
        raise Forbidden(f"The key for FATE's clients has only the role {FLOW_USER.role}.")


def _check_time(signed_ms: int) -> None:
    store = services().store
    if abs(off_ms := signed_ms - store.now_ms()) > WINDOW_MS:
        raise Unauthenticated(
            f"The request's time is {abs(off_ms) // 1000} seconds from that of party {store.party_id}.",
            f"The two clocks must agree within {WINDOW_MS // 1000} seconds.",
        )


def asked(kind: type[R], values: Any = None) -> R:
    if values is None:
        values = json_body() if whole_body() else {}
    if not isinstance(values, dict):
        raise Invalid("The request's body must be a JSON object.")
    try:
        return kind.model_validate({key: value for key, value in values.items() if value not in (None, "")})
    except ValidationError as error:
        refuse_malformed(error)


def reply(data: Any = None, message: str = "success", code: int = 0, **more: Any) -> Response:
    envelope = {"retcode": code, "retmsg": message, **({} if data is None else {"data": data}), **more}
    return Response(json.dumps(envelope), mimetype="application/json")


def document(data: Any, filename: str | None) -> Response:
    """A client that names a file saves the body as it is. The name itself is never used."""
    return Response(json.dumps(data, indent=4), mimetype="application/json") if filename else reply(data)


def respond_to_error(error: FedschedError, status: int) -> Response:
    """FATE refuses with HTTP 200, but its clients would save such a reply where they expect a file."""
    code = REFUSED if error.code == "job_refused" else _CODES.get(type(error), EXCEPTION)
    # The SDK shows `data` when a deployment fails.
    response = reply(str(error) if request.path.endswith("/deploy") else None, str(error), code)
    if status in (401, 405, 413) or status >= 500 or g.get("sends_file"):
        response.status_code = status
    return response
