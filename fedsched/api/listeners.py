"""Which routes answer at which address, with or without the path prefix of the party's URL."""

import socket
from collections.abc import Iterable
from urllib.parse import unquote, urlsplit
from wsgiref.types import StartResponse, WSGIEnvironment

from flask import Flask, request

from fedsched.core.errors import NotFound, Unauthenticated
from fedsched.settings import Settings

# In the environment of a request that this party fetched: from which peer. No header can set it.
FETCHED_FROM = "fedsched.fetched_from"


def accept_prefix(app: Flask, settings: Settings) -> None:
    """A reverse proxy may strip the prefix or pass it on."""
    prefix, inner = unquote(urlsplit(settings.url).path, "latin-1"), app.wsgi_app

    def without_prefix(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        path, method = environ["PATH_INFO"], environ["REQUEST_METHOD"]
        if f"{path}/".startswith(f"{prefix}/") and FETCHED_FROM not in environ:
            routes, rest = app.url_map.bind(""), path.removeprefix(prefix) or "/"
            # The prefix may be /api or /party.
            if routes.test(rest, method) or not routes.test(path, method):
                environ.update(SCRIPT_NAME=prefix, PATH_INFO=rest)
        return inner(environ, start_response)

    if prefix:
        app.wsgi_app = without_prefix  # type: ignore[method-assign]


def admit(settings: Settings, from_peer: bool) -> None:
    me = settings.party_id
    if FETCHED_FROM in request.environ or request.path in ("/healthz", "/readyz"):
        return
    if from_peer and settings.outbound_only:
        raise NotFound(f"Party {me} serves no peers at this address.")
    if settings.users_listen and _came_to_users(settings) == from_peer:
        raise NotFound(f"Party {me} serves no {'peers' if from_peer else 'users'} at this address.")
    if from_peer and settings.tls_client_ca and not request.environ["gunicorn.socket"].getpeercert():
        raise Unauthenticated(f"party {me} wants a client certificate", code="client_certificate")


def _came_to_users(settings: Settings) -> bool:
    """By the socket, since the client chooses the Host header."""
    address, port = request.environ["gunicorn.socket"].getsockname()[:2]
    host, _, users_port = settings.users_listen.rpartition(":")
    if port != int(users_port) or port != int(settings.bind.rpartition(":")[2]):
        return bool(port == int(users_port))
    found = socket.getaddrinfo(host.strip("[]"), port)
    return address in {each[4][0] for each in found}
