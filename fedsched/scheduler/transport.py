"""Signed HTTP to other parties. Everything about encoding and signing a request is here."""

import hashlib
import socket
import ssl
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO
from urllib.parse import urlencode

import requests
from pydantic import ValidationError
from urllib3.exceptions import HTTPError

from fedsched.core.commands import Message
from fedsched.core.versions import PROTOCOL, RELEASE
from fedsched.core.wire import BATCH_PATH, Batch, Code, Reply, Request, encode
from fedsched.db.models import Peer
from fedsched.operation.peers import Peers
from fedsched.scheduler.links import LinkError, timed_out
from fedsched.trust import signatures
from fedsched.trust.identity import RELEASE_HEADER, Identity
from fedsched.trust.keys import public_key

REPLY_BYTES_MAX = 64 * 2**20
SESSIONS_KEPT = 8
_INLINE_BYTES_MAX = 2**16


class HttpTransport:
    def __init__(self, identity: Identity, peers: Peers, timeout_s: float) -> None:
        self._identity = identity
        self._peers = peers
        self._timeout_s = timeout_s
        self._idle: dict[str, list[requests.Session]] = {}
        self._lock = threading.Lock()

    def send(self, peer: str, requests: Sequence[Request], timeout_s: float | None = None) -> list[Reply]:
        body = Batch(commands=list(requests)).model_dump_json().encode()
        reply = self._post(peer, BATCH_PATH, "", signatures.digest_of_body(body), lambda: body, timeout_s)
        if not reply.ok:
            return [reply] * len(requests)
        try:
            replies = [Reply.model_validate(each) for each in reply.data]
        except (TypeError, ValidationError):
            replies = []
        if len(replies) != len(requests):
            raise LinkError(
                "its reply does not answer the commands sent", f"Ask party {peer} to upgrade fedsched."
            )
        return replies

    def call(self, peer: str, path: str, timeout_s: float) -> Reply:
        """A question that is about no job. A sound link never refuses one."""
        reply = self._post(peer, path, "", signatures.digest_of_body(b"{}"), lambda: b"{}", timeout_s)
        if not reply.ok:
            raise LinkError(
                f"party {peer} refuses the request ({reply.retmsg[:300]})",
                f"Party {peer} finds the cause in its server's log.",
            )
        return reply

    def send_message(self, peer: str, message: Message, file: Path) -> Reply:
        request = encode(message)
        with file.open("rb") as source:
            digest = signatures.digest_header(hashlib.file_digest(source, "sha256").digest())
            small = source.tell() <= _INLINE_BYTES_MAX

            def body() -> bytes | IO[bytes]:
                source.seek(0)
                return source.read() if small else source

            return self._post(peer, request.path, urlencode(request.body), digest, body, None)

    def _post(
        self,
        party: str,
        path: str,
        query: str,
        digest: str,
        body: Callable[[], bytes | IO[bytes]],
        timeout_s: float | None,
    ) -> Reply:
        me, timeout_s = self._identity.party_id, timeout_s or self._timeout_s
        if (peer := self._peers.get(party)) is None:
            remedy = f"Party {me} must add the card of party {party} with `fedsched peer add`."
            raise LinkError(f"party {me} has no entry for party {party}", remedy, hopeless=True)
        url = f"{peer.url}{path}?{query}" if query else f"{peer.url}{path}"
        with self._session(party) as session:
            # A kept connection may have been closed at the far end. Any command is safe to send twice.
            for last_try in (False, True):
                headers, nonce = self._identity.sign_request(party, path, query, digest)
                headers["content-type"] = "application/octet-stream" if query else "application/json"
                prepared = requests.Request("POST", url, headers=headers, data=body()).prepare()
                try:
                    response = session.get_adapter(url).send(prepared, stream=True, timeout=timeout_s)
                    with response:
                        return self._read(peer, response, _content(peer, response, timeout_s), nonce)
                except requests.RequestException as error:
                    if last_try or not _caused_by(error, ConnectionResetError, BrokenPipeError):
                        raise _explain(peer, error, timeout_s) from None
        raise AssertionError("the last try returns or raises")

    @contextmanager
    def _session(self, party: str) -> Iterator[requests.Session]:
        """Each request in flight has a connection of its own, so a large message delays no command."""
        with self._lock:
            idle = self._idle.setdefault(party, [])
            session = idle.pop() if idle else requests.Session()
        try:
            yield session
        finally:
            with self._lock:
                if len(idle) < SESSIONS_KEPT:
                    idle.append(session)
                else:
                    session.close()

    def _read(self, peer: Peer, response: requests.Response, content: bytes, nonce: str) -> Reply:
        me, party, status = self._identity.party_id, peer.party_id, response.status_code
        headers = {name.lower(): value for name, value in response.headers.items()}
        protocol = headers.get(signatures.PROTOCOL, "")[:20]
        if protocol and protocol != str(PROTOCOL):
            raise LinkError(
                f"party {party} speaks protocol {protocol} (release {headers.get(RELEASE_HEADER, 'unknown')[:40]}), "
                f"and party {me} speaks protocol {PROTOCOL} (release {RELEASE})",
                "The party with the older release must upgrade.",
                hopeless=True,
            )
        try:
            reply = Reply.model_validate_json(content) if protocol else None
        except ValidationError:
            reply = None
        if reply is None:
            raise LinkError(
                f"{peer.url} answered with HTTP {status}, and the reply did not come from a fedsched server",
                f"Check the proxy in front of party {party}, and the address in `fedsched peer list`.",
            )
        if status == 401:
            raise _rejected(me, peer, reply)
        signature = signatures.read(headers, signatures.REPLY_PARTS)
        values = {
            **headers,
            "@status": str(status),
            signatures.DIGEST: signatures.digest_of_body(content),
            signatures.RECIPIENT: me,
        }
        if status >= 500 or status == 429:
            raise LinkError(
                f"the server at {peer.url} cannot serve now (HTTP {status})",
                f"Party {party} finds the cause in its server's log.",
            )
        if (
            signature is None
            or signature.nonce != nonce
            or not signature.verify(public_key(peer.public_key), values)
        ):
            raise LinkError(
                f"party {me} rejects the key of party {party}, which signed the reply from {peer.url}",
                f"Party {me} must add the present card of party {party} with `fedsched peer add`.",
                hopeless=True,
            )
        return reply


def _content(peer: Peer, response: requests.Response, timeout_s: float) -> bytes:
    """Bounded in size and time, however the far end drips it."""
    deadline, content = time.monotonic() + timeout_s, bytearray()
    try:
        while chunk := response.raw.read1(2**16, decode_content=False):
            content += chunk
            if len(content) > REPLY_BYTES_MAX or time.monotonic() > deadline:
                raise LinkError(
                    f"the reply from {peer.url} does not end", "Check the address in `fedsched peer list`."
                )
    except HTTPError as error:
        raise requests.ConnectionError(error) from error
    return bytes(content)


def _rejected(me: str, peer: Peer, reply: Reply) -> LinkError:
    """A refusal of our signature is believed unsigned: it can only stop a job, as cutting the link could."""
    party = peer.party_id
    code = (
        reply.data.get("code")
        if isinstance(reply.data, dict) and reply.retcode == Code.BAD_SIGNATURE
        else None
    )
    add_card = f"Party {party} must add the card of party {me} with `fedsched peer add`."
    remedies = {
        "unknown_party": add_card,
        "wrong_key": add_card,
        "wrong_party": f"Party {me} must correct the address of party {party} with `fedsched peer add --url`.",
        "clock": "Set both machines' clocks by a time server.",
    }
    problem = f"{peer.url} refuses requests from {me} to {party}, because {reply.retmsg[:300]}"
    remedy = remedies.get(str(code))
    return LinkError(
        problem,
        remedy or "Check that nothing between the parties alters requests.",
        hopeless=remedy is not None,
    )


def _caused_by(error: BaseException | None, *kinds: type[BaseException]) -> bool:
    while error is not None and not isinstance(error, kinds):
        error = error.__cause__ or error.__context__
    return error is not None


def _explain(peer: Peer, error: requests.RequestException, timeout_s: float) -> LinkError:
    remedy = f"Ask party {peer.party_id} whether its server is up, and check the address and any firewall."
    if isinstance(error, requests.exceptions.SSLError):
        cause: BaseException | None = error
        while cause is not None and not isinstance(cause, ssl.SSLError):
            cause = cause.__cause__ or cause.__context__
        detail = getattr(cause, "verify_message", None) or getattr(cause, "reason", None) or "no detail"
        return LinkError(
            f"TLS with {peer.url} failed ({detail})",
            "Check its certificate and the authority that signed it.",
        )
    if _caused_by(error, ConnectionRefusedError):
        return LinkError(f"{peer.url} refused the connection", remedy)
    if _caused_by(error, TimeoutError, requests.Timeout):
        return LinkError(timed_out(peer.url, timeout_s), remedy)
    if _caused_by(error, socket.gaierror):
        return LinkError(
            f"the host name in {peer.url} is not known", "Check the address in `fedsched peer list`."
        )
    return LinkError(f"the connection to {peer.url} failed or broke off", remedy)
