"""Routes that install packages, and that send, receive and answer offers of them."""

import contextvars
import json
import logging
import threading
from collections.abc import Callable, Iterator
from queue import Empty, SimpleQueue
from typing import Any

from flask import Blueprint, Response, send_file
from pydantic import Base64Bytes, BaseModel, Field

from fedsched.api import peer_auth
from fedsched.api.node import node
from fedsched.api.user_auth import Query, list_of, respond, routes, status_of
from fedsched.core.errors import FedschedError, Unavailable
from fedsched.core.protocol.encoding import done, parse
from fedsched.scheduler.packages.installation import Access, PackageView, RemovedPackage
from fedsched.scheduler.packages.offers import OFFER_PATH, Offered, OfferView, Sent
from fedsched.scheduler.packages.review import Review
from fedsched.worker.packages.archive import unpack
from fedsched.worker.packages.environments import Say

log = logging.getLogger(__name__)

blueprint = routes("packages")
for_peers = Blueprint("peer_offers", __name__)

KEEP_ALIVE_S = 15.0


class PackagePath(BaseModel):
    """Names a package."""

    name: str


class Progress(Query):
    """Asks to be told how slow work is going."""

    progress: bool = Field(
        default=False,
        description="Reply with lines of JSON: any number of `progress`, then `result` or `problem`.",
    )


class Sender(Query):
    """Chooses among offers of one name."""

    sender: str | None = None


class Digest(Query):
    """Names the files that were reviewed."""

    digest: str = Field(max_length=64)


class NewPackage(Access):
    """A package to install."""

    archive: Base64Bytes = Field(description="A ZIP archive of its folder.")


class NewOffer(BaseModel):
    """A package to offer."""

    archive: Base64Bytes = Field(description="A ZIP archive of its folder.")
    to: list[str] = Field(min_length=1, description="Peers, or @NAME for a group's other members.")
    sandbox: bool = Field(default=True, description="For loading it here, if it is not installed.")


class Acceptance(Access):
    """Accepts the files that were reviewed."""

    digest: str = Field(max_length=64)


@for_peers.post(OFFER_PATH)
def receive_offer() -> Response:
    node().offers.receive(peer_auth.sender(), parse(Sent, peer_auth.verified_body()))
    return peer_auth.respond(done())


@blueprint.get("/packages", responses={200: list_of(PackageView)})
def list_packages() -> Response:
    """The packages installed here."""
    return respond(node().packages.all())


@blueprint.post("/packages", responses={200: PackageView})
def add_package(query: Progress, body: NewPackage) -> Response:
    """Install a package with its dependencies, and make it the version that new jobs use."""
    packages, contents = node().packages, unpack(body.archive)
    return _slowly(query, lambda say: packages.add(contents, body, say))


@blueprint.delete("/packages/<name>", responses={200: RemovedPackage})
def remove_package(path: PackagePath) -> Response:
    """Remove every version of a package that no live job uses."""
    return respond(node().packages.remove(path.name))


@blueprint.get("/offers", responses={200: list_of(OfferView)})
def list_offers() -> Response:
    """The packages that peers have offered, and that wait for an answer."""
    return respond(node().offers.all())


@blueprint.post("/offers", responses={200: Offered})
def send_offer(query: Progress, body: NewOffer) -> Response:
    """Offer a package to peers."""
    offers, contents = node().offers, unpack(body.archive)
    return _slowly(query, lambda say: offers.send(contents, body.to, body.sandbox, say))


@blueprint.get("/offers/<name>", responses={200: Review})
def review_offer(path: PackagePath, query: Sender) -> Response:
    """An offer's files, dependencies and declarations, and what changed since the installed version."""
    return respond(node().offers.review(path.name, query.sender))


@blueprint.get(
    "/offers/<name>/archive",
    responses={200: {"description": "The archive.", "content": {"application/zip": {}}}},
)
def download_offer(path: PackagePath, query: Digest) -> Response:
    """An offer's files."""
    return send_file(node().offers.archive_file(path.name, query.digest), mimetype="application/zip")


@blueprint.post("/offers/<name>/accept", responses={200: PackageView})
def accept_offer(path: PackagePath, query: Progress, body: Acceptance) -> Response:
    """Install the offer that has this digest."""
    offers = node().offers
    return _slowly(query, lambda say: offers.accept(path.name, body.digest, body, say))


@blueprint.delete("/offers/<name>", responses={200: list_of(OfferView)})
def decline_offer(path: PackagePath, query: Sender) -> Response:
    """Delete the offers of this name."""
    return respond(node().offers.decline(path.name, query.sender))


def _slowly(query: Progress, work: Callable[[Say], BaseModel]) -> Response:
    """The work goes on if the client hangs up."""
    if not query.progress:
        return respond(work(lambda _: None))
    lines: SimpleQueue[dict[str, Any]] = SimpleQueue()

    def run() -> None:
        try:
            lines.put({"result": work(lambda text: lines.put({"progress": text})).model_dump(mode="json")})
        except Exception as error:
            if not isinstance(known := error, FedschedError):
                log.exception("A request failed.")
                known = Unavailable(f"The server raised {type(error).__name__}.", "Its log has the details.")
            problem = {
                "status": status_of(known),
                "code": known.code,
                "detail": known.message,
                "hint": known.hint,
            }
            lines.put({"problem": problem})

    def stream() -> Iterator[str]:
        line: dict[str, Any] = {"progress": ""}
        while "progress" in line:
            try:
                yield json.dumps(line := lines.get(timeout=KEEP_ALIVE_S)) + "\n"
            except Empty:
                yield "\n"

    threading.Thread(target=contextvars.copy_context().run, args=[run], name="package", daemon=True).start()
    return Response(stream(), mimetype="application/x-ndjson", headers={"X-Accel-Buffering": "no"})
