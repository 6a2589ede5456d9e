"""The homes of a trial network: one folder each, on loopback, paired with one another."""

import os
import random
import shutil
import socket
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from fedsched.cli.commands.grants import SHOWABLE
from fedsched.cli.trial.servers import server_of
from fedsched.client import Client
from fedsched.core.errors import Conflict, Invalid, Unavailable
from fedsched.home import Home

# Below the range from which Linux serves outgoing connections, so that a stopped party finds its port free.
_PORTS = range(15000, 32000)
_ONE_PARTY_VARIABLES = ("PARTY_ID", "URL", "LISTEN", "DATABASE", "DATA_DIR", "HOME", "SERVER", "TOKEN")

# A trial is one person's, so its parties keep nothing from each other.
TRIAL_GRANT = {
    "tables": ["*"],
    "components": ["*"],
    "show": SHOWABLE,
    "allow": ["rows", "exact"],
    "min_rows": 0,
}


def forget_own_party() -> None:
    """Drops the variables that describe one party, or every party of the network would become that one."""
    for name in _ONE_PARTY_VARIABLES:
        os.environ.pop(f"FEDSCHED_{name}", None)


def homes_in(folder: Path) -> list[Home]:
    return [Home.at(settings.parent) for settings in sorted(folder.glob("*/fedsched.toml"))]


def make(folder: Path, party_ids: Sequence[str], *, cores: int | None, grants: bool) -> list[Home]:
    """The homes of these parties. Missing ones are made and paired; existing pairs are left as they are."""
    homes, old = [Home.at(folder / party_id) for party_id in party_ids], homes_in(folder)
    new = [home for home in homes if home not in old]
    if not new:
        return homes
    from fedsched import server

    for home in new:
        if home.root.exists():
            raise Conflict(
                f"{home.root} exists, and is not a party's home.", "Move it, or choose another DIR."
            )
    ports = _free_ports({urlsplit(home.server_url()).port for home in old})
    try:
        for home in new:
            # FATE's example files ask for 1024-bit keys, which a real party refuses.
            url = f"http://127.0.0.1:{next(ports)}"
            server.init(home, home.root.name, url, cores=cores, min_key_length=1024)
        _pair(new, old, grants)
    except BaseException as error:
        for home in new:  # Half-paired homes would pass for whole ones next time.
            shutil.rmtree(home.root, ignore_errors=True)
        if isinstance(error, OSError):
            raise Invalid(f"{folder} cannot be written: {error.strerror}.", "Choose another DIR.") from None
        raise
    return homes


def _pair(new: list[Home], old: list[Home], grants: bool) -> None:
    with ExitStack() as stack:
        parties = {home: stack.enter_context(_opened(home)) for home in new + old}
        cards = {home: party.card() for home, party in parties.items()}
        for home, party in parties.items():
            unpaired = [cards[other] for other in (parties if home in new else new) if other != home]
            if unpaired:
                party.add_peers(unpaired)
            for card in unpaired if grants else ():
                party.grant(card["party_id"], **TRIAL_GRANT)


def _opened(home: Home) -> AbstractContextManager[Any]:
    from fedsched import server

    return Client(home.root) if server_of(home) else server.offline(home)


def _free_ports(taken: set[int | None]) -> Iterator[int]:
    for port in random.sample(_PORTS, 200):
        with suppress(OSError):
            with socket.socket() as probe:
                probe.bind(("127.0.0.1", port))
            if port not in taken:
                yield port
    raise Unavailable(f"No free port was found on 127.0.0.1 between {_PORTS.start} and {_PORTS.stop}.")
