"""Routes that show a peer this party's components and tables, and that ask a peer for its own."""

from flask import Blueprint, Response

from fedsched.api import peer_auth, user_auth
from fedsched.api.node import services
from fedsched.api.v1.peers import PeerPath
from fedsched.core.errors import Unavailable
from fedsched.core.protocol.encoding import done, parse
from fedsched.scheduler.sharing.catalog import CATALOG_PATH, PeerCatalog
from fedsched.transport.interface import LinkError

for_peers = Blueprint("peer_catalog", __name__)
for_users = user_auth.routes("catalog")


@for_peers.post(CATALOG_PATH)
def show_catalog() -> Response:
    peer_auth.verified_body()
    return peer_auth.respond(done(services().shared_catalog.shown_to(peer_auth.sender())))


@for_users.get("/peers/<party_id>/catalog", responses={200: PeerCatalog})
def peer_catalog(path: PeerPath) -> Response:
    """The components and tables that a peer has agreed to show this party."""
    peer = services().peers.require(path.party_id).party_id
    try:
        reply = services().transport.call(peer, CATALOG_PATH, services().store.settings.request_timeout)
    except LinkError as error:
        raise Unavailable(
            f"Party {peer} is unreachable: {error.problem}.", error.remedy, code="partner"
        ) from None
    return user_auth.respond(parse(PeerCatalog, reply.data).model_copy(update={"party_id": peer}))
