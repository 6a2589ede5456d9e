"""Finds a party's server and token, and joins the methods in `areas` into one client."""

import os
import shlex
from typing import Self

from fedsched.client.areas.admin import Admin
from fedsched.client.areas.jobs import Jobs
from fedsched.client.areas.models import Models
from fedsched.client.areas.packages import Packages
from fedsched.client.areas.schedules import Schedules
from fedsched.client.areas.sharing import Sharing
from fedsched.client.areas.sweeps import Sweeps
from fedsched.client.areas.tables import Tables
from fedsched.client.connection import Connection
from fedsched.client.files import FilePath
from fedsched.core.errors import Unauthenticated
from fedsched.home import Home


class Client(Admin, Jobs, Models, Packages, Schedules, Sharing, Sweeps, Tables):
    """Reaches the server of the party in `home`, or any `server` with a `token`.

    What is not given comes from FEDSCHED_HOME, FEDSCHED_SERVER and FEDSCHED_TOKEN. A refusal raises a
    `FedschedError`, which carries the reason and a hint.
    """

    def __init__(
        self, home: FilePath | None = None, *, server: str | None = None, token: str | None = None
    ) -> None:
        # A named home outranks a server in the environment, and then that server's token must stay unused.
        if not (home and not server and os.environ.get("FEDSCHED_SERVER")):
            token = token or os.environ.get("FEDSCHED_TOKEN")
        if server := named_server(home, server):
            # A home's token goes to some other address only if both were asked for.
            token = token or (_token_of(Home.at(home)) if home else None)
            certificate, remedy = None, "Check the address, and that the server is running."
        else:
            folder = Home.at(home)
            server, token = folder.server_url(), token or _token_of(folder)
            remedy = f"Start it with `fedsched serve --home {shlex.quote(str(folder.root))}`."
            certificate = folder.certificate()
        self._connection = Connection(server, token and token.strip(), remedy, certificate)

    def __repr__(self) -> str:
        return f"<Client of {self._connection.url}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._connection.close()


def named_server(home: FilePath | None, server: str | None) -> str | None:
    """The server to use in place of a home's own, if any."""
    return server or (None if home else os.environ.get("FEDSCHED_SERVER"))


def _token_of(home: Home) -> str:
    try:
        return home.token_file.read_text(encoding="ascii", errors="replace")
    except OSError as error:
        raise Unauthenticated(
            f"The token in {home.token_file} cannot be read: {error.strerror}.",
            "Run as the party's own user, or give a token with --token.",
        ) from None
