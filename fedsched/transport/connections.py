"""Makes HTTP requests to peers, with each one's certificate authority, client certificate and proxy."""

import re
import socket
import ssl
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar
from urllib.parse import unquote, urlsplit

import urllib3
from urllib3 import exceptions

from fedsched.core.errors import Invalid
from fedsched.db.models import Peer
from fedsched.settings import NO_PROXY, without_login
from fedsched.transport.interface import BrokeOff, LinkError, timed_out
from fedsched.trust.tls import client_context

REPLY_BYTES_MAX = 64 * 2**20
CONNECTIONS_KEPT = 8
# A request or a reply gets this much time for its size, on top of its timeout.
SLOWEST_BYTES_PER_S = 2_000

E = TypeVar("E", bound=BaseException)


@dataclass(frozen=True)
class SignedRequest:
    """A signed request, ready to send directly or to queue for an outbound-only peer."""

    path: str
    query: str
    headers: Mapping[str, str]
    body: bytes

    @property
    def size(self) -> int:
        return len(self.body)


@dataclass(frozen=True)
class Answer:
    """A raw HTTP response, whose signature has not been verified yet."""

    status: int
    headers: Mapping[str, str]  # With lower-case names.
    content: bytes


# Takes a request to a peer, and waits so many seconds for the answer.
Carrier = Callable[[Peer, SignedRequest, float], Answer]


class PeerConnections:
    """A connection pool for each peer. Each request in flight has its own connection, so a large message delays no command."""

    def __init__(self, party_id: str, proxy: str) -> None:
        self._me = party_id
        self._proxy = proxy
        self._pools: dict[str, tuple[object, urllib3.PoolManager]] = {}
        self._lock = threading.Lock()

    def exchange(self, peer: Peer, request: SignedRequest, timeout_s: float) -> Answer:
        """Sends a request and reads the response, which may take long only if it keeps coming."""
        with self.opened(peer, request, timeout_s) as response:
            deadline, content = time.monotonic() + timeout_s, bytearray()
            while chunk := response.read1(2**16):
                content += chunk
                deadline += len(chunk) / SLOWEST_BYTES_PER_S
                if len(content) > REPLY_BYTES_MAX or time.monotonic() > deadline:
                    raise LinkError(
                        f"the reply from {peer.url} does not end",
                        "Check the address in `fedsched peer list`.",
                    )
            headers = {name.lower(): value for name, value in response.headers.items()}
            return Answer(response.status, headers, bytes(content))

    @contextmanager
    def opened(
        self, peer: Peer, request: SignedRequest, timeout_s: float
    ) -> Iterator[urllib3.BaseHTTPResponse]:
        proxy = "" if (named := peer.proxy or self._proxy) == NO_PROXY else named
        url = f"{peer.url}{request.path}?{request.query}".removesuffix("?")
        headers = {**request.headers, "Content-Length": str(request.size)}
        try:
            response = self._pool(peer, proxy).urlopen(
                "POST",
                url,
                body=request.body,
                headers=headers,
                timeout=timeout_s,
                retries=False,
                redirect=False,
                preload_content=False,
                decode_content=False,
            )
            try:
                yield response
            finally:
                response.close()  # A connection whose reply was read to its end has gone back already.
                response.release_conn()
        except exceptions.HTTPError as error:
            raise self._explain(peer, error, timeout_s) from None

    def _pool(self, peer: Peer, proxy: str) -> urllib3.PoolManager:
        recipe = (peer.url, proxy, peer.ca_pem, _version(peer.client_cert), _version(peer.client_key))
        with self._lock:
            if peer.party_id not in self._pools or self._pools[peer.party_id][0] != recipe:
                self._pools[peer.party_id] = (recipe, self._new_pool(peer, proxy))
            return self._pools[peer.party_id][1]

    def _new_pool(self, peer: Peer, proxy: str) -> urllib3.PoolManager:
        context = None
        try:
            if peer.url.lower().startswith("https:"):
                context = client_context(peer.ca_pem, peer.client_cert, peer.client_key)
        except Invalid as error:
            raise LinkError(
                f"party {self._me} cannot read its client certificate for party {peer.party_id}", error.hint
            ) from None
        options = {"maxsize": CONNECTIONS_KEPT, "ssl_context": context}
        if not proxy:
            return urllib3.PoolManager(**options)  # type: ignore[arg-type]
        parts = urlsplit(proxy)
        login = parts.username and f"{unquote(parts.username)}:{unquote(parts.password or '')}"
        headers = urllib3.make_headers(proxy_basic_auth=login or None, proxy_basic_auth_encoding="utf-8")
        return urllib3.ProxyManager(without_login(proxy), proxy_headers=headers, **options)  # type: ignore[arg-type]

    def _explain(self, peer: Peer, error: Exception, timeout_s: float) -> LinkError:
        """The text may reach other parties, so it does not name the proxy."""
        me, party = self._me, peer.party_id
        remedy = f"Ask party {party} whether its server is up, and check the address and any firewall."
        if isinstance(error, exceptions.ProxyError) and not _cause(error, ssl.SSLError):
            how, cause = "cannot be reached", error.original_error
            if type(cause) is OSError and cause.errno is None:
                # http.client's error for a refused tunnel. Only the status is quoted, not the proxy's words.
                status = "".join(re.findall(r"\b\d{3}\b", str(cause))[:1])
                how = f"answers HTTP {status} when asked for {peer.url}"
            return LinkError(
                f"the outbound proxy of party {me} {how}",
                f"Party {me} must check its setting `proxy` or `peer add --proxy`, and what that proxy allows.",
            )
        if unverified := _cause(error, ssl.SSLCertVerificationError):
            return LinkError(
                f"party {me} does not trust the certificate of {peer.url} ({unverified.verify_message})",
                f"Check its name and dates. If a private authority signed it, party {me} must name that with "
                "`fedsched peer add --ca`.",
            )
        if (tls := _cause(error, ssl.SSLError)) and not isinstance(tls, ssl.SSLEOFError):
            detail = (getattr(tls, "reason", None) or "no detail").lower().replace("_", " ")
            return LinkError(
                f"TLS with {peer.url} failed ({detail})",
                f"Check that it speaks TLS, and any certificate that it wants of party {me} "
                "(`fedsched peer add --client-cert`).",
            )
        if _cause(error, ConnectionRefusedError):
            return LinkError(f"{peer.url} refused the connection", remedy)
        if _cause(error, socket.gaierror):
            return LinkError(
                f"the host name in {peer.url} is not known", "Check the address in `fedsched peer list`."
            )
        if _cause(error, TimeoutError):
            return LinkError(timed_out(peer.url, timeout_s), remedy)
        closed = tls or _cause(error, ConnectionResetError) or _cause(error, BrokenPipeError)
        return (BrokeOff if closed else LinkError)(
            f"the connection to {peer.url} failed or broke off", remedy
        )


def _version(file: str | None) -> object:
    """A file's path and modification time, which changes when a certificate is renewed in place."""
    with suppress(OSError):
        return file and (file, Path(file).stat().st_mtime_ns)
    return file


def _cause(error: BaseException | None, kind: type[E]) -> E | None:
    while error is not None and not isinstance(error, kind):
        wrapped = next((each for each in error.args if isinstance(each, BaseException)), None)
        error = wrapped or error.__cause__ or error.__context__
    return error
