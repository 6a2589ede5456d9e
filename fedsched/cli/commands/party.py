"""`fedsched init`, `serve` and `status`: make a party, run its server, and show its state."""

import shlex
from typing import Any

import click

from fedsched.cli.base import Command, connect, home
from fedsched.cli.display import output


@click.command(
    cls=Command,
    epilog="fedsched init --party-id 9999 --url http://127.0.0.1:9380\n"
    "fedsched init --party-id bank-a --url https://fed.bank-a.example --listen 127.0.0.1:9380\n"
    "fedsched init --party-id hospital --outbound-only",
)
@click.option("--party-id", required=True, metavar="ID", help="What partners and job files call this party.")
@click.option("--url", metavar="URL", help="Where partners reach it.  [required, unless --outbound-only]")
@click.option(
    "--outbound-only",
    is_flag=True,
    help="Take no connection from partners: fetch their requests. "
    "Users reach it on loopback, at port 9380 unless --listen says otherwise.",
)
@click.option("--listen", metavar="HOST:PORT", help="Where it binds.  [default: the URL's port]")
@click.option("--database", metavar="URL", help="A MySQL or MariaDB database.  [default: SQLite in the home]")
@click.option(
    "--cores", type=click.IntRange(1), metavar="N", help="Slots for tasks.  [default: CPUs, at least 8]"
)
def init(party_id: str, url: str | None, outbound_only: bool, **settings: Any) -> None:
    """Make a party: its folder, settings, key and token."""
    from fedsched import server

    if url is None and not outbound_only:
        raise click.UsageError("Missing option '--url'. Only a party with --outbound-only needs none.")
    folder = home()
    card = server.init(folder, party_id, url or "", outbound_only=outbound_only or None, **settings)
    option = f"--home {shlex.quote(str(folder.root))}"
    output.result(
        card,
        f"Made party {party_id} in {folder.root}.",
        f"Give partners its card:  fedsched peer card {option} > {party_id}.json\n"
        f"Add theirs:              fedsched peer add {option} CARD_FILE...\n"
        f"Start it:                fedsched serve {option}",
    )


@click.command(cls=Command, epilog="fedsched serve --home /srv/fedsched")
def serve() -> None:
    """Run the party's server in the foreground.

    Ctrl-C or SIGTERM stops it. Its jobs carry on when it is back.
    """
    from fedsched import server

    server.serve(home())


@click.command(cls=Command, epilog="fedsched status -o json")
def status() -> None:
    """Show the party's id, address, version and cores."""
    found = connect().status()
    cores = f"{found['cores']['used']} of {found['cores']['total']} in use"
    output.result(found, output.fields({**found, "cores": cores}))
