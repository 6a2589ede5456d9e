"""Serves HTTP on gunicorn's threads, so that no silent or slow client holds up the others or keeps a thread."""

import selectors
import signal
import socket
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import Any
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from gunicorn import http, util
from gunicorn.sock import ssl_wrap_socket
from gunicorn.workers.gthread import TConn, ThreadWorker
from werkzeug.wsgi import ClosingIterator

# How long the TLS handshake and a request's headers may take, and how long if many clients are at that stage.
HEAD_S = 20.0
HEAD_CROWDED_S = 2.0
CROWD = 128
WRITE_BYTES = 2**17


def in_small_writes(app: WSGIApplication) -> WSGIApplication:
    """A socket's timeout bounds a whole write, so a large one would fail on a slow link that makes progress."""

    def sliced(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        body = app(environ, start_response)
        slices = (part[at : at + WRITE_BYTES] for part in body for at in range(0, len(part), WRITE_BYTES))
        return ClosingIterator(slices, getattr(body, "close", None))

    return sliced


class _Connection(TConn):
    """A client's connection, on which every read and write has a timeout."""

    def __init__(self, silence_s: float, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._silence_s = silence_s

    def init(self) -> None:
        """gunicorn calls this before each request, having just taken the socket's timeout away."""
        self.sock.settimeout(self._silence_s)
        if not self.initialized:
            self.initialized = True
            if self.cfg.is_ssl:
                self.sock = ssl_wrap_socket(self.sock, self.cfg)
                self.sock.do_handshake()
            self.parser = http.get_parser(self.cfg, self.sock, self.client)

    def close(self, graceful: bool = False) -> None:
        """The thread that accepts connections calls this, so it never waits for the client."""
        super().close()


class HttpWorker(ThreadWorker):
    """Gives a connection a thread only once it has sent something, and shuts down without waiting for idle ones."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._silence_s: float = self.app.settings.client_timeout  # type: ignore[attr-defined]
        self._on_exit: Callable[[], None] = self.app.release_waiters  # type: ignore[attr-defined]
        self._reading_head: dict[TConn, float] = {}  # Since when, oldest first.

    def init_signals(self) -> None:
        super().init_signals()
        # A terminal that closes signals the whole group, and the master decides what follows.
        signal.signal(signal.SIGHUP, lambda *_: None)

    def accept(self, listener: Any) -> None:
        with suppress(BlockingIOError, ConnectionAbortedError):
            client, address = listener.accept()
            connection = _Connection(self._silence_s, self.cfg, client, address, listener.getsockname())
            connection.set_timeout()
            self.nr_conns += 1
            self.pending_conns.append(connection)
            on_readable = partial(self.on_pending_socket_readable, connection)
            self.poller.register(client, selectors.EVENT_READ, on_readable)

    def handle(self, conn: TConn) -> Any:
        self._reading_head[conn] = time.monotonic()
        try:
            keep = super().handle(conn)
        finally:
            self._reading_head.pop(conn, None)
        if not keep:
            util.close_graceful(conn.sock)
        return keep

    def handle_request(self, req: Any, conn: TConn) -> bool:
        del self._reading_head[conn]
        try:
            return super().handle_request(req, conn)
        except TimeoutError:
            return False

    def notify(self) -> None:
        """Cuts off those that take too long to begin a request. gunicorn calls it at least once a second."""
        reading = self._reading_head.copy()
        limit_s = HEAD_CROWDED_S if len(reading) > CROWD or not self.alive else HEAD_S
        for connection, since_s in reading.items():
            if time.monotonic() - since_s < limit_s:
                break
            with suppress(OSError):
                socket.socket.shutdown(connection.sock, socket.SHUT_RDWR)  # Beneath TLS, which is in use.
        if self.nr_conns >= self.cfg.worker_connections - 1 and self.pending_conns:
            self.pending_conns[0].timeout = 0
            self.murder_pending()

    def handle_exit(self, sig: int, frame: Any) -> None:
        """Lets go of waiting requests and idle connections, which would hold the shutdown up."""
        super().handle_exit(sig, frame)
        for connection in (*self.keepalived_conns, *self.pending_conns):
            connection.timeout = 0
        self.method_queue.defer(self._on_exit)
