"""Routes for this party's card and key, and for pairing with others."""

from flask import Response
from pydantic import BaseModel

from fedsched.api.node import node, services
from fedsched.api.user_auth import list_of, respond, routes
from fedsched.operation.access.peers import PeerView, Reach
from fedsched.transport.peer_check import LinkCheck, Rotation
from fedsched.trust.keys import Card

blueprint = routes("peers")


class NewPeers(Reach):
    """The cards of parties to pair with, and how to reach them."""

    cards: list[Card]


class PeerPath(BaseModel):
    """Names a peer."""

    party_id: str


class PeerChoice(BaseModel):
    """One peer, or else all."""

    party_id: str | None = None


@blueprint.get("/card", responses={200: Card})
def card() -> Response:
    """What a partner needs to pair with this party."""
    node().transport.keyring.refresh()
    return respond(Card.of(services().store.settings, node().identity.public_key))


@blueprint.post("/key/rotate", responses={200: Rotation})
def rotate_key() -> Response:
    """Replace this party's key, and tell the peers that can be reached."""
    return respond(node().checker.rotate_key())


@blueprint.get("/peers", responses={200: list_of(PeerView)})
def list_peers() -> Response:
    """The parties that this one is paired with."""
    return respond(services().peers.all())


@blueprint.post("/peers", responses={200: list_of(PeerView)})
def add_peers(body: NewPeers) -> Response:
    """Pair with parties. This party's own card is passed over."""
    return respond(services().peers.add(body.cards, Reach(**body.model_dump(exclude={"cards"}))))


@blueprint.post("/peers/check", responses={200: list_of(LinkCheck)})
def check_peers(body: PeerChoice) -> Response:
    """Test the link to one peer, or to all, in both directions."""
    return respond(node().checker.check(body.party_id))


@blueprint.delete("/peers/<party_id>", responses={200: PeerView})
def remove_peer(path: PeerPath) -> Response:
    """Forget a peer and its grants."""
    return respond(services().peers.remove(path.party_id))
