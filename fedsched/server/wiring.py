"""The one place that gives a party its real database, clock, network and engine."""

import secrets
import socket
import time
from functools import partial

from fedsched.api.node import Node
from fedsched.core.errors import Invalid
from fedsched.db.connections import Target
from fedsched.db.database import Database
from fedsched.home import Home
from fedsched.operation.access.keyring import Keyring
from fedsched.operation.access.peers import Peers
from fedsched.operation.store import Store
from fedsched.scheduler.daemon import Daemon
from fedsched.scheduler.lease import Lease
from fedsched.scheduler.services import Services
from fedsched.settings import Settings
from fedsched.transport.http import HttpTransport
from fedsched.transport.node_wakeup import NodeWakeup
from fedsched.transport.peer_check import PeerChecker
from fedsched.trust.task_tokens import TaskTokens
from fedsched.worker.engine import Engine
from fedsched.worker.local.engine import LocalEngine
from fedsched.worker.on_ray.engine import RayEngine

_ID_LETTERS = "abcdefghjkmnpqrstvwxyz"


def _now_ms() -> int:
    return time.time_ns() // 1_000_000


def _new_id() -> str:
    """Twelve characters that cannot be guessed, mistaken for each other, or read as a number."""
    return secrets.choice(_ID_LETTERS) + "".join(secrets.choice(_ID_LETTERS + "23456789") for _ in range(11))


def open_store(home: Home, settings: Settings) -> Store:
    return Store(
        settings, Database(Target(settings.database, home.root)), settings.data_folder(home), _now_ms, _new_id
    )


def read_token(home: Home) -> str:
    try:
        token = home.token_file.read_text().strip()
    except (OSError, UnicodeError):
        token = ""
    if len(token) < 16:
        raise Invalid(
            f"{home.token_file} holds no token.", "Write a random text of at least 16 characters into it."
        )
    return token


def node_name(home: Home) -> str:
    return f"{socket.gethostname()}:{home.root}"[-255:]


def _engine(home: Home, store: Store) -> Engine:
    settings = store.settings
    variables = settings.task_environment.replace(",", " ").split()
    if not settings.ray_address:
        return LocalEngine(home.components, settings.stop_grace, variables=variables)
    engine = RayEngine(settings.ray_address, home.components, settings.stop_grace, variables=variables)
    store.capacity.cluster_cpus = engine.cpus
    return engine


def wire_node(home: Home, settings: Settings) -> Node:
    store = open_store(home, settings)
    keyring, peers = Keyring(store, home), Peers(store)
    transport = HttpTransport(store, keyring, peers)
    party = Services(store, peers, transport, _engine(home, store))
    party.runner.credentials = partial(
        TaskTokens(settings.party_id, read_token(home)).variables, home.server_url()
    )
    nudges = NodeWakeup(settings.bind, settings.node_host) if store.db.target.is_mysql else None
    name = node_name(home)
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
        read_token(home),
        home.exports,
    )
