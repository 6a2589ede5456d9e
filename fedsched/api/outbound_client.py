"""Fetches peers' requests for a party with no inbound port, and serves them through its own routes."""

import base64
import hashlib
import logging
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from io import BytesIO
from urllib.parse import urlencode

from flask import Flask
from urllib3 import BaseHTTPResponse
from urllib3.exceptions import HTTPError

from fedsched.api.listeners import serve_carried
from fedsched.api.node import Node
from fedsched.core.errors import FedschedError, Unavailable
from fedsched.core.protocol.encoding import parse
from fedsched.operation.signals import PEERS
from fedsched.transport import outbound_only
from fedsched.transport.interface import LinkError
from fedsched.transport.outbound_only import Fetch, Fetched, Parcel

log = logging.getLogger(__name__)

RETRY_FIRST_S = 0.05
RETRY_MAX_S = 1.0
PEERS_REREAD_S = 5.0
THREADS_PER_KIND = 16


class OutboundClient:
    """Keeps a long poll open to each node of each peer that has an address."""

    def __init__(self, app: Flask, served: Node, node_name: str) -> None:
        self.app = app
        self.services = served.services
        self.transport = served.transport
        self.name = hashlib.sha256(node_name.encode()).hexdigest()[:16]
        self._polls: dict[str, set[str]] = {}  # By peer: its nodes to which a request is held open.
        self._lock = threading.Lock()

    def start(self) -> None:
        threading.Thread(target=self._follow_peers, name="outbound-client", daemon=True).start()

    def _follow_peers(self) -> None:
        with self.services.store.signals.watching(PEERS) as changed:
            while not self.services.store.signals.closed:
                changed.clear()
                try:
                    for peer in self.services.peers.all():
                        if peer.url and not peer.via and not self._polls.get(peer.party_id):
                            self.start_polls(peer.party_id, [""])  # Any node says which there are.
                except FedschedError as error:
                    log.warning("The peers to fetch from cannot be read: %s", error)
                changed.wait(PEERS_REREAD_S)

    def start_polls(self, peer: str, nodes: list[str]) -> None:
        with self._lock:
            polls = self._polls.setdefault(peer, set())
            for node in set(nodes) - polls:
                polls.add(node)
                threading.Thread(
                    target=self._poll, args=(peer, node), name=f"fetch-{peer}", daemon=True
                ).start()

    def _poll(self, peer: str, node: str) -> None:
        try:
            _LongPoll(self, peer, node).run()
        finally:
            with self._lock:
                self._polls[peer].discard(node)


class _Download:
    """Reads a fetched body. If it breaks off, the request is not refused, so the peer sends it again."""

    def __init__(self, response: BaseHTTPResponse) -> None:
        self._response = response

    def read(self, size: int | None = None) -> bytes:
        try:
            return self._response.read(size)
        except HTTPError:
            raise Unavailable("A fetched request broke off, and will come again.") from None


class _LongPoll:
    """Fetches requests from one node of one peer, serves them, and sends back the answers."""

    def __init__(self, client: OutboundClient, peer: str, node: str) -> None:
        self._client = client
        self._transport = client.transport
        self._timeout_s = client.services.store.settings.request_timeout
        self._peer = peer
        self._node = node
        self._in_hand: set[str] = set()

    def run(self) -> None:
        client, pause_s, said = self._client, RETRY_FIRST_S, None
        # Large bodies have threads of their own, so that a command never waits behind one.
        with ThreadPoolExecutor(THREADS_PER_KIND) as small, ThreadPoolExecutor(THREADS_PER_KIND) as large:
            while not client.services.store.signals.closed:
                try:
                    if (peer := client.services.peers.get(self._peer)) is None or not peer.url or peer.via:
                        return
                    fetched = self._fetch()
                except (LinkError, FedschedError) as error:
                    if str(error) != said:
                        remedy = error.remedy if isinstance(error, LinkError) else ""
                        log.warning("Nothing can be fetched from party %s: %s. %s", self._peer, error, remedy)
                    time.sleep(pause_s)
                    pause_s, said = min(2 * pause_s, RETRY_MAX_S), str(error)
                    continue
                pause_s, said = RETRY_FIRST_S, None
                for parcel in fetched.parcels[: outbound_only.IN_HAND_MAX - len(self._in_hand)]:
                    self._in_hand.add(parcel.id)
                    (large if parcel.body is None else small).submit(self._serve, parcel)
                client.start_polls(self._peer, fetched.nodes)
                if self._node not in fetched.nodes:
                    return

    def _fetch(self) -> Fetched:
        body = Fetch(fetcher=self._client.name, in_hand=list(self._in_hand)).model_dump_json().encode()
        timeout_s, query = outbound_only.HOLD_S + self._timeout_s, urlencode({"node": self._node})
        return parse(
            Fetched, self._transport.call(self._peer, outbound_only.FETCH_PATH, timeout_s, body, query).data
        )

    def _serve(self, parcel: Parcel) -> None:
        query = urlencode({"node": self._node, "parcel": parcel.id})
        try:
            with ExitStack() as stack:
                body: _Download | BytesIO
                if parcel.body is None:
                    download = self._transport.download(self._peer, outbound_only.BODY_PATH, query)
                    body = _Download(stack.enter_context(download))
                else:
                    body = BytesIO(base64.b64decode(parcel.body))
                answer = serve_carried(self._client.app, self._peer, parcel, body, parcel.size)
            self._transport.call(self._peer, outbound_only.ANSWER_PATH, self._timeout_s, answer, query)
        except (LinkError, FedschedError, ValueError) as error:
            log.info("A request of party %s went unanswered, so it will come again: %s", self._peer, error)
        except Exception:
            log.exception("A request of party %s could not be served.", self._peer)
        finally:
            self._in_hand.discard(parcel.id)
