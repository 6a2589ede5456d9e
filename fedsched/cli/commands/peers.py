"""`fedsched peer`: pairs with other parties, and checks the links."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from fedsched.cli.base import PATH, Exit, Group, connect, given, home, source
from fedsched.cli.display import output
from fedsched.cli.display.text import aligned, printable
from fedsched.core.errors import Invalid

if TYPE_CHECKING:
    from fedsched.client import Client
    from fedsched.server.direct import Offline

T = TypeVar("T")

CONFIRM = "Confirm each fingerprint with its party by some other way than the card came."
_REACH_OPTIONS = (
    click.option("--ca", metavar="FILE", help="Trust only this authority (PEM) for the peer's certificate."),
    click.option(
        "--client-cert", metavar="FILE", help="Show the peer this certificate. The server reads the file."
    ),
    click.option("--client-key", metavar="FILE", help="Its key, if that is in a file of its own."),
    click.option(
        "--proxy", metavar="URL", help="Go through this proxy, or `none`.  [default: the setting proxy]"
    ),
    click.option("--allow-plain-http", is_flag=True, help="Accept an http:// address of another machine."),
)


def reach_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in reversed(_REACH_OPTIONS):
        command = option(command)
    return command


def read_reach(options: dict[str, Any]) -> dict[str, Any]:
    """Turns the values of `reach_options` into the client's arguments."""
    from fedsched.client.files import read_text

    reach = dict(options)
    reach["ca_pem"] = None if (ca := reach.pop("ca")) is None else read_text(ca)
    for file in ("client_cert", "client_key"):
        reach[file] = reach[file] and str(Path(reach[file]).absolute())
    return reach


def served_or_not(action: Callable[["Client | Offline"], T]) -> T:
    """Acts through the party's server or, if that is not running, on its home."""
    from fedsched.client import Unreachable
    from fedsched.client.party import named_server

    if named_server(given("home"), given("server")):
        return action(connect())
    home().written_settings()
    if home().pid_file.exists():
        try:
            return action(connect())
        except Unreachable:
            pass  # A server that was killed leaves its pid file behind.
    from fedsched import server

    with server.offline(home()) as party:
        return action(party)


def read_card(file: str) -> dict[str, Any]:
    from fedsched.client.files import read_text

    try:
        card = json.loads(read_text(source(file)))
    except (ValueError, RecursionError):
        card = None
    if not isinstance(card, dict) or "party_id" not in card:
        raise Invalid(
            f"{file} is not a party's card.", "Ask the partner for what `fedsched peer card` prints."
        )
    return card


@click.group(cls=Group, epilog="fedsched peer card > bank-a.json\nfedsched peer add bank-b.json")
def peer() -> None:
    """Pair with other parties, and check the links."""


@peer.command(epilog="fedsched peer card > bank-a.json")
def card() -> None:
    """Print this party's id, URL and public key, as JSON.

    A card holds no secret. The server need not be running.
    """
    output.print_json(served_or_not(lambda party: party.card()))


@peer.command(
    epilog="fedsched peer add bank-b.json hospital.json\nfedsched peer add bank-b.json --ca bank-b-ca.pem\n"
    "fedsched peer add clinic.json --via bank-b"
)
@click.argument("files", metavar="CARD_FILE...", nargs=-1, required=True, type=PATH)
@click.option("--url", metavar="URL", help="Reach the peer here, not at the URL on its card.")
@click.option("--via", metavar="PARTY", help="Reach the peer through this one, which must agree to relay.")
@reach_options
def add(files: tuple[str, ...], **reach: Any) -> None:
    """Trust the parties on these cards.

    Each of them must add this party's card too. This party's own card is passed over, and the server need
    not be running. Adding a party again replaces its key and all of these options.
    """
    cards, options = [read_card(file) for file in files], read_reach(reach)
    added = served_or_not(lambda party: party.add_peers(cards, **options))
    output.listing(added, "party_id url fingerprint", "No peer was added: the card is this party's own.")
    for note in filter(None, (each["note"] for each in added)):
        output.say(note)
    if added:
        output.say(CONFIRM)


@peer.command("list", epilog="fedsched peer list")
def list_() -> None:
    """List the paired parties."""
    peers = served_or_not(lambda party: party.peers())
    relays = " relays" if any(each["relays"] for each in peers) else ""
    output.listing(
        peers,
        f"party_id url outbound_only{relays} fingerprint",
        "No peers yet. Add one with `fedsched peer add`.",
    )


@peer.command(epilog="fedsched peer check\nfedsched peer check 10000")
@click.argument("party_id", metavar="[ID]", required=False)
def check(party_id: str | None) -> None:
    """Test the links in both directions, and say what is wrong.

    Exits 1 if any link fails. Two outbound-only parties for which nobody relays have no link: that is noted, and
    fails only if ID asks for it.
    """
    links = connect().check_peers(party_id)
    via = " via" if any(link["via"] for link in links) else ""
    output.listing(
        links, f"party_id url{via} ok outbound inbound round_trip_ms", "There are no peers to check."
    )
    for link in links:
        if link["note"]:
            output.say(f"{link['party_id']}: {link['note']}")
    broken = [link for link in links if not link["ok"]]
    for link in broken:
        output.say(f"{link['party_id']}: {link['problem']} {link.get('remedy') or ''}".strip())
    if broken:
        raise SystemExit(Exit.REFUSED)


@peer.command(epilog="fedsched peer catalog 10000")
@click.argument("party_id", metavar="ID")
def catalog(party_id: str) -> None:
    """List the components and tables that a peer shows this party."""
    found = connect().peer_catalog(party_id)
    components = [
        ["  " + each["name"], (each.get("doc") or "").partition("\n")[0]] for each in found["components"]
    ]
    tables = [
        ["  " + each["name"], ", ".join(f"{column['name']} ({column['type']})" for column in each["columns"])]
        for each in found["tables"]
    ]
    parts = [
        "\n".join([title, *(aligned([list(map(printable, row)) for row in rows]) if rows else ["  none"])])
        for title, rows in (("Components:", components), ("Tables:", tables))
    ]
    output.result(found, "\n".join(parts))
    if not (components or tables):
        output.say(f"Party {party_id} shows what a grant with `--show catalog` covers.")


@peer.command(epilog="fedsched peer remove 10000")
@click.argument("party_id", metavar="ID")
def remove(party_id: str) -> None:
    """Stop trusting a party."""
    connect().remove_peer(party_id)
    output.result({"party_id": party_id, "removed": True}, f"Removed peer {party_id}.")
