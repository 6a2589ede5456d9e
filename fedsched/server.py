"""The one place that wires a party together, and runs it under gunicorn."""

import ctypes
import fcntl
import gc
import logging
import os
import secrets
import signal
import socket
import ssl
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from gunicorn.app.base import BaseApplication
from gunicorn.glogging import Logger
from gunicorn.workers.gthread import ThreadWorker

from fedsched import logs
from fedsched.api.app import create_app
from fedsched.api.fetcher import Fetcher
from fedsched.api.node import THREADS, Node
from fedsched.core.errors import Conflict, FedschedError, Invalid, Unavailable
from fedsched.core.versions import HOME_FORMAT
from fedsched.core.wire import parse
from fedsched.db import schema
from fedsched.db.connections import Target
from fedsched.db.database import Database
from fedsched.home import Home
from fedsched.operation.backup import restoring, writing
from fedsched.operation.grants import Grants
from fedsched.operation.keyring import Keyring
from fedsched.operation.peers import Peers, Reach
from fedsched.operation.store import Store
from fedsched.scheduler.daemon import Daemon
from fedsched.scheduler.lease import Lease
from fedsched.scheduler.nudges import Nudges
from fedsched.scheduler.party import Party
from fedsched.scheduler.peer_check import PeerChecker
from fedsched.scheduler.rendezvous import HELD_MAX
from fedsched.scheduler.transport import HttpTransport
from fedsched.settings import Settings, check_settings, check_url, load_settings, settings_text
from fedsched.trust import tls
from fedsched.trust.keys import Card, load_key, new_key_pem, public_text
from fedsched.trust.policy import Grant
from fedsched.trust.task_tokens import TaskTokens
from fedsched.worker.engine import Engine
from fedsched.worker.local import LocalEngine
from fedsched.worker.on_ray.engine import RayEngine

log = logging.getLogger(__name__)

_ID_LETTERS = "abcdefghjkmnpqrstvwxyz"
_PR_SET_PDEATHSIG = 1

# A server that was just killed may hold its lock and its port for a moment longer.
_PREDECESSOR_WAIT_S = 1.0


def init(home: Home, party_id: str, url: str, **other_settings: Any) -> dict[str, Any]:
    """Makes a party's folder, and returns its card."""
    given = {key: value for key, value in other_settings.items() if value is not None}
    values = {"home_format": HOME_FORMAT, "party_id": party_id, "url": url, **given}
    settings = check_settings(values, {key: f"--{key.replace('_', '-')}" for key in values}, "init")
    Target(settings.database, home.root)
    if home.settings_file.exists():
        raise Conflict(
            f"There is already a party at {home.root}.", "Choose another --home, or edit its fedsched.toml."
        )
    try:
        home.root.mkdir(mode=0o700, parents=True, exist_ok=True)
        home.components.mkdir(exist_ok=True)
        _write_secret(home.key_file, new_key_pem())
        _write_secret(home.token_file, f"fs_{secrets.token_urlsafe(32)}\n".encode())
        # Last, since this file is what makes the folder a party. It may hold a database password.
        _write_secret(home.settings_file, settings_text(values).encode())
    except OSError as error:
        raise Invalid(f"{home.root} cannot be written: {error.strerror}.", "Choose another --home.") from None
    return _card(home, settings)


def _write_secret(path: Path, content: bytes) -> None:
    """A key or token that is there already is kept."""
    if not path.exists():
        with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())


def _card(home: Home, settings: Settings) -> dict[str, Any]:
    return Card.of(settings, public_text(load_key(home))).model_dump()


def _now_ms() -> int:
    return time.time_ns() // 1_000_000


def _new_id() -> str:
    """Twelve characters that cannot be guessed, mistaken for each other, or read as a number."""
    return secrets.choice(_ID_LETTERS) + "".join(secrets.choice(_ID_LETTERS + "23456789") for _ in range(11))


def _store(home: Home, settings: Settings) -> Store:
    return Store(
        settings, Database(Target(settings.database, home.root)), settings.data_folder(home), _now_ms, _new_id
    )


class Offline:
    """Pairing, for a party whose server is not running."""

    def __init__(self, home: Home, store: Store) -> None:
        self._home = home
        self._store = store

    def _peers(self) -> Peers:
        schema.prepare(self._store.db.target, self._store.party_id)
        return Peers(self._store)

    def card(self) -> dict[str, Any]:
        return _card(self._home, self._store.settings)

    def peers(self) -> list[dict[str, Any]]:
        return [peer.model_dump() for peer in self._peers().all()]

    def add_peers(
        self, cards: Sequence[dict[str, Any]], url: str | None = None, **reach: Any
    ) -> list[dict[str, Any]]:
        try:
            url = url and check_url(url)
        except ValueError as error:
            raise Invalid(f"--url {error}.") from None
        added = self._peers().add([parse(Card, card) for card in cards], parse(Reach, {"url": url, **reach}))
        return [peer.model_dump() for peer in added]

    def grant(
        self, peer: str, tables: Sequence[str], components: Sequence[str], show: Sequence[str] = ()
    ) -> dict[str, Any]:
        return Grants(self._store, self._peers()).add(Grant(peer, tables, components, show)).model_dump()


@contextmanager
def offline(home: Home) -> Iterator[Offline]:
    store = _store(home, load_settings(home))
    try:
        yield Offline(home, store)
    finally:
        store.db.close()


def back_up(home: Home, file: Path) -> dict[str, Any]:
    store = _store(home, load_settings(home))
    # Without either, the backup would not restore to a party that starts.
    load_key(home)
    _token(home)
    with closing(store.db):
        return writing.back_up(home, store, file).model_dump()


def restore(home: Home, file: Path, database: str | None = None) -> dict[str, Any]:
    return restoring.restore(file, home, database, _store).model_dump()


def serve(home: Home) -> None:
    """Everything that can go wrong at start is tried here, where it can be said plainly."""
    settings = load_settings(home)
    logs.configure(settings)
    load_key(home)
    _token(home)
    if certificate := home.file(settings.tls_cert):
        tls.check_served(certificate, home.file(settings.tls_key), home.file(settings.tls_client_ca))
    with _pid_file(home):
        schema.prepare(Target(settings.database, home.root), settings.party_id, settings.database_timeout)
        settings.data_folder(home).root.mkdir(mode=0o700, parents=True, exist_ok=True)
        binds = {"listen": settings.bind, "users_listen": settings.users_listen}
        _Gunicorn(
            home, settings, [_listen(settings, name, bind) for name, bind in binds.items() if bind]
        ).run()


def _token(home: Home) -> str:
    try:
        token = home.token_file.read_text().strip()
    except (OSError, UnicodeError):
        token = ""
    if len(token) < 16:
        raise Invalid(
            f"{home.token_file} holds no token.", "Write a random text of at least 16 characters into it."
        )
    return token


@contextmanager
def _pid_file(home: Home) -> Iterator[None]:
    """The lock is on the folder, and goes with the process, so a stale file never blocks a start."""
    folder, deadline = os.open(home.root, os.O_RDONLY), time.monotonic() + _PREDECESSOR_WAIT_S
    while True:
        try:
            fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
            break
        except BlockingIOError:
            if time.monotonic() > deadline:
                raise Conflict(
                    f"The party at {home.root} is being served already.",
                    f"Its process id is in {home.pid_file}.",
                ) from None
            time.sleep(0.02)
    master = os.getpid()
    home.pid_file.write_text(f"{master}\n")
    try:
        yield
    finally:
        if os.getpid() == master:  # gunicorn's worker leaves through here too.
            home.pid_file.unlink(missing_ok=True)


def _listen(settings: Settings, setting: str, bind: str) -> socket.socket:
    host, _, port = bind.rpartition(":")
    family, deadline = (
        socket.AF_INET6 if host.startswith("[") else socket.AF_INET,
        time.monotonic() + _PREDECESSOR_WAIT_S,
    )
    while True:
        try:
            listener = socket.create_server((host.strip("[]"), int(port)), family=family, backlog=2048)
            # gunicorn sets this too, but a connection that came before it did would lose 40 ms on every reply.
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            return listener
        except OSError as error:
            if time.monotonic() > deadline:
                cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
                hint = f"Free the port, or choose another with the setting `{setting}`."
                raise Unavailable(
                    f"Party {settings.party_id} cannot listen on {bind}: {cause}.", hint
                ) from None
            time.sleep(0.05)


def _node_name(home: Home) -> str:
    return f"{socket.gethostname()}:{home.root}"[-255:]


def _engine(home: Home, store: Store) -> Engine:
    settings = store.settings
    variables = settings.task_environment.replace(",", " ").split()
    if not settings.ray_address:
        return LocalEngine(home.components, settings.stop_grace, variables=variables)
    engine = RayEngine(settings.ray_address, home.components, settings.stop_grace, variables=variables)
    store.capacity.cluster_cpus = engine.cpus
    return engine


def _node(home: Home, settings: Settings) -> Node:
    store = _store(home, settings)
    keyring, peers = Keyring(store, home), Peers(store)
    transport = HttpTransport(store, keyring, peers)
    party = Party(store, peers, transport, _engine(home, store))
    party.runner.credentials = partial(
        TaskTokens(settings.party_id, _token(home)).variables, home.server_url()
    )
    nudges = Nudges(settings.bind, settings.node_host) if store.db.target.is_mysql else None
    name = _node_name(home)
    lease = Lease(
        store, party.upkeep, party.runner, name, nudges.address if nudges else "", shared=nudges is not None
    )
    daemon = Daemon(party, lease, nudges)
    return Node(
        party,
        daemon,
        keyring.identity,
        transport,
        PeerChecker(settings.party_id, peers, transport),
        _token(home),
        home.exports,
    )


class _Worker(ThreadWorker):
    def notify(self) -> None:
        """Nobody watches for a sign of life, since `timeout` is off, and each would cost a system call."""

    def handle_exit(self, sig: int, frame: Any) -> None:
        """Lets go of waiting requests and idle connections, which would hold the shutdown up."""
        super().handle_exit(sig, frame)
        for connection in list(self.keepalived_conns):
            connection.timeout = 0
        if (served := self.app.node) is not None:  # type: ignore[attr-defined]
            self.method_queue.defer(served.party.store.signals.close)


class _GunicornLog(Logger):
    def setup(self, cfg: Any) -> None:
        """Its records go the way of all others, and not to handlers of its own."""
        self.error_log.propagate = True


class _Gunicorn(BaseApplication):
    def __init__(self, home: Home, settings: Settings, listeners: list[socket.socket]) -> None:
        self._home = home
        self._settings = settings
        self._descriptors = [listener.detach() for listener in listeners]
        self.node: Node | None = None
        super().__init__()

    def load_config(self) -> None:
        options = {
            "bind": [f"fd://{descriptor}" for descriptor in self._descriptors],
            "workers": 1,
            "worker_class": _Worker,
            "threads": THREADS + HELD_MAX,  # Made as they are needed.
            "keepalive": 75,
            "timeout": 0,  # A node that is only slow must not be killed with its tasks.
            "graceful_timeout": int(self._settings.stop_grace) + 5,
            "control_socket_disable": True,
            "forwarder_headers": "",  # Else the header SCRIPT_NAME could change the path of a local request.
            "logger_class": _GunicornLog,
            "worker_exit": lambda arbiter, worker: self._close(),
        }
        settings = self._settings
        files = {
            "certfile": settings.tls_cert,
            "keyfile": settings.tls_key,
            "ca_certs": settings.tls_client_ca,
        }
        options.update({name: str(self._home.file(file)) for name, file in files.items() if file})
        if settings.tls_client_ca:
            options["cert_reqs"] = ssl.CERT_OPTIONAL  # Users have none. Peers' routes insist on one.
        for name, value in options.items():
            self.cfg.set(name, value)

    def load(self) -> Any:
        # The worker, and through it every task, dies with the process that `server.pid` names.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        try:
            self.node = _node(self._home, self._settings)
            app = create_app(self.node)
            self.node.daemon.start()
            if self._settings.outbound_only:
                Fetcher(app, self.node, _node_name(self._home)).start()
        except FedschedError as error:
            print(f"Error: {error}", file=sys.stderr, flush=True)
            sys.exit(3)  # Tells gunicorn not to try again.
        gc.freeze()  # What was imported stays, so no collection need go through it again.
        log.info("Party %s is ready on %s.", self._settings.party_id, self._settings.bind)
        return app

    def _close(self) -> None:
        if self.node is not None:
            self.node.daemon.close()
            # Threads that wait on a silent peer or a stalled client must not keep the process.
            logging.shutdown()
            os._exit(0 if self.node.party.store.node else 3)
