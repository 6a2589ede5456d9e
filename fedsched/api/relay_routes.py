"""/party/relay and /party/relayed: passes a peer's sealed request on, and serves one that was passed on."""

import base64
from io import BytesIO
from urllib.parse import urlencode

from flask import Blueprint, Response, current_app, request
from werkzeug.exceptions import TooManyRequests

from fedsched.api.listeners import serve_carried
from fedsched.api.node import node, services
from fedsched.api.peer_auth import COMMAND_BYTES_MAX, respond, sender, verified_body, verified_chunks
from fedsched.core.errors import Forbidden, Invalid
from fedsched.core.protocol.encoding import done, parse
from fedsched.transport import relay
from fedsched.transport.interface import LinkError
from fedsched.transport.outbound_only import FETCH_PATH, RequestHead
from fedsched.transport.relay import Envelope, Outcome, RelayBusy, SealingKey
from fedsched.trust import sealing

blueprint = Blueprint("relay", __name__)

# The largest request, with room for its head and its seal.
SEALED_BYTES_MAX = COMMAND_BYTES_MAX + 2**17


@blueprint.post(relay.RELAY_PATH)
def pass_on() -> Response:
    envelope, limits = parse(Envelope, request.args.to_dict()), node().transport.relay_limits
    # One answer for all causes, so that a peer cannot find out whom else this party knows.
    if not _relays_between(sender(), envelope.party):
        _discard_body()
        raise Forbidden(f"Party {services().store.party_id} does not relay between these parties.")
    content = None
    try:
        with limits.holding(sender(), min(request.content_length or SEALED_BYTES_MAX, SEALED_BYTES_MAX)):
            content = verified_body(SEALED_BYTES_MAX)
            limits.pace(sender(), len(content))
            outcome = _forward(envelope, content)
            with limits.holding(sender(), size := len(outcome.answer or ""), is_reply=True):
                limits.pace(sender(), size)
                return respond(done(outcome))
    except RelayBusy:
        if content is None:
            _discard_body()
        raise TooManyRequests("too much is being relayed.") from None


def _relays_between(source: str, target: str) -> bool:
    peers = services().peers
    entry = peers.get(target)
    return entry is not None and peers.is_direct(entry) and services().grants.relays_for([source, target])


def _discard_body() -> None:
    """The sender reads no reply until it has sent everything."""
    if (request.content_length or SEALED_BYTES_MAX + 1) <= SEALED_BYTES_MAX:
        for _ in verified_chunks():
            pass


def _forward(envelope: Envelope, content: bytes) -> Outcome:
    party, query = envelope.party, urlencode({"party": sender(), "form": envelope.form})
    try:
        wait_s = min(envelope.wait, relay.WAIT_MAX_S)
        return parse(Outcome, node().transport.post(party, relay.RELAYED_PATH, query, content, wait_s).data)
    except LinkError as error:
        return Outcome(problem=error.problem, remedy=error.remedy)
    except Invalid:
        return Outcome(problem=f"party {party} refuses what was relayed", remedy="Both must run one release.")


@blueprint.post(relay.RELAYED_PATH)
def serve() -> Response:
    envelope, identity = parse(Envelope, request.args.to_dict()), node().identity
    source, me, content = envelope.party, identity.party_id, verified_body(SEALED_BYTES_MAX)
    try:
        if envelope.form == "plain":
            answer = _serve(envelope, content)
        else:
            content, reply_key = sealing.open_request(content, identity.sealing_key, source, me)
            answer = sealing.seal_reply(_serve(envelope, content), reply_key)
    except sealing.BrokenSeal:
        problem = f"party {me} cannot open the request, which was altered or is sealed to a retired key"
        return respond(done(Outcome(problem=problem, remedy="It is sent again.")))
    return respond(done(Outcome(answer=base64.b64encode(answer).decode())))


def _serve(envelope: Envelope, content: bytes) -> bytes:
    first_line, _, body = content.partition(b"\n")
    head = parse(RequestHead, first_line)
    if envelope.form == "plain" and head.path != relay.KEY_PATH:
        raise Forbidden("A relayed request must be sealed.")
    if head.path.startswith((relay.RELAY_PATH, relay.RELAYED_PATH, FETCH_PATH)):
        raise Forbidden("That request needs a direct link.")
    return serve_carried(current_app.wsgi_app, envelope.party, head, BytesIO(body), len(body))


@blueprint.post(relay.KEY_PATH)
def sealing_key() -> Response:
    verified_body()
    return respond(done(SealingKey(key=node().identity.sealing_key.public_key().public_bytes_raw().hex())))
