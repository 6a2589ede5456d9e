"""/party/fetch: where a peer with no inbound port takes this party's requests, and brings its answers."""

import urllib3
from flask import Blueprint, Response, request
from werkzeug.exceptions import TooManyRequests

from fedsched.api.node import CHUNK_BYTES, node, services
from fedsched.api.peer_auth import respond, sender, verified_body
from fedsched.core.errors import Forbidden, Unavailable
from fedsched.core.protocol.encoding import done, parse
from fedsched.db.models import Node
from fedsched.home import certificate_fingerprint
from fedsched.transport import outbound_only
from fedsched.transport.connections import REPLY_BYTES_MAX
from fedsched.transport.outbound_only import Fetch, Fetched, TooManyFetches, read_answer

blueprint = Blueprint("fetch", __name__)

_PASSED_ON = ("signature", "content-", "fedsched-", "x-accel-")


@blueprint.before_request
def _admit() -> Response | None:
    """A balancer picks any node, and a request waits in the memory of just one."""
    me, wanted = services().store.party_id, request.args.get("node")
    if services().peers.require(sender()).url:
        raise Forbidden(
            f"Party {me} has an address for party {sender()}, and keeps nothing for it to fetch. "
            f"Party {me} must add its present card."
        )
    if wanted != services().store.node and (address := _nodes().get(wanted or "")):
        return _pass_on(address)
    return None


@blueprint.post(outbound_only.FETCH_PATH)
def fetch() -> Response:
    store, peer, asked, parcels = services().store, sender(), parse(Fetch, verified_body()), []
    if request.args.get("node") == store.node:
        key = services().peers.require(peer).public_key
        # The reply is also how a peer learns of a node that has just joined.
        hold_s = outbound_only.HOLD_BUSY_S if store.db.target.is_mysql else outbound_only.HOLD_S
        try:
            parcels = node().transport.queues.fetch(
                peer, asked, hold_s, lambda: getattr(services().peers.get(peer), "public_key", None) == key
            )
        except TooManyFetches:
            raise TooManyRequests("too many fetches are held open.") from None
    return respond(done(Fetched(nodes=list(_nodes()), parcels=parcels)))


@blueprint.post(outbound_only.BODY_PATH)
def body() -> Response:
    """The parcel's own signature covers these bytes."""
    verified_body()
    waiting = node().transport.queues.open_body(sender(), request.args.get("parcel", ""))
    headers = {"Content-Length": str(waiting.size), "X-Accel-Buffering": "no"}
    return Response(waiting.body, headers=headers, mimetype="application/octet-stream")


@blueprint.post(outbound_only.ANSWER_PATH)
def answer() -> Response:
    parcel, size = request.args.get("parcel", ""), request.content_length or 0
    node().transport.queues.answer(
        sender(), parcel, size, lambda: read_answer(verified_body(REPLY_BYTES_MAX))
    )
    return respond(done())


def _nodes() -> dict[str, str]:
    store = services().store
    if not store.db.target.is_mysql:
        return {store.node: ""}
    with store.db.read():
        return {each.id: each.address for each in Node.select(Node.id, Node.address)}


def _pass_on(address: str) -> Response:
    """Unchanged, so the other node checks the peer's signature itself, and signs the reply."""
    host, _, port = address.rpartition(":")
    timeout_s = outbound_only.HOLD_S + services().store.settings.request_timeout
    pool = urllib3.HTTPConnectionPool(host, int(port), timeout=timeout_s)
    if certificate := node().transport.keyring.home.certificate():
        pin = certificate_fingerprint(certificate)
        pool = urllib3.HTTPSConnectionPool(
            host, int(port), timeout=timeout_s, cert_reqs="CERT_NONE", assert_fingerprint=pin
        )
    try:
        reply = pool.urlopen(
            "POST",
            request.full_path,
            verified_body(REPLY_BYTES_MAX) if request.path == outbound_only.ANSWER_PATH else verified_body(),
            {name: value for name, value in request.headers.items() if name.lower().startswith(_PASSED_ON)},
            retries=False,
            preload_content=False,
        )
    except urllib3.exceptions.HTTPError:
        raise Unavailable(f"The node at {address} does not answer.") from None
    headers = {name: value for name, value in reply.headers.items() if name.lower().startswith(_PASSED_ON)}
    response = Response(reply.stream(CHUNK_BYTES), reply.status, headers)
    response.call_on_close(reply.close)
    response.call_on_close(pool.close)
    return response
