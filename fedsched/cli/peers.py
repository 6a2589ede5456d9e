"""`fedsched peer`."""

import json
from collections.abc import Callable
from typing import Any, Protocol, TypeVar

import click

from fedsched.cli import output
from fedsched.cli.frame import Exit, Group, connect, given, home, source
from fedsched.core.errors import Invalid

T = TypeVar("T")


class Pairing(Protocol):
    """What a party can do both through its server and without it."""

    def card(self) -> dict[str, Any]: ...
    def peers(self) -> list[dict[str, Any]]: ...
    def add_peers(self, cards: list[dict[str, Any]], url: str | None = None) -> list[dict[str, Any]]: ...


def _served_or_not(action: Callable[[Pairing], T]) -> T:
    """People pair before they serve."""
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


def _read_card(file: str) -> dict[str, Any]:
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
    output.print_json(_served_or_not(lambda party: party.card()))


@peer.command(epilog="fedsched peer add bank-b.json hospital.json")
@click.argument("files", metavar="CARD_FILE...", nargs=-1, required=True, type=click.Path(readable=False))
@click.option("--url", metavar="URL", help="Reach the peer here, not at the URL on its card.")
def add(files: tuple[str, ...], url: str | None) -> None:
    """Trust the parties on these cards.

    Each of them must add this party's card too. This party's own card is passed over, and the server need
    not be running.
    """
    cards = [_read_card(file) for file in files]
    added = _served_or_not(lambda party: party.add_peers(cards, url=url))
    output.listing(added, "party_id url fingerprint", "No peer was added: the card is this party's own.")
    if added:
        output.say("Confirm each fingerprint with its party by some other way than the card came.")


@peer.command("list", epilog="fedsched peer list")
def list_() -> None:
    """List the paired parties."""
    peers = _served_or_not(lambda party: party.peers())
    output.listing(peers, "party_id url fingerprint", "No peers yet. Add one with `fedsched peer add`.")


@peer.command(epilog="fedsched peer check\nfedsched peer check 10000")
@click.argument("party_id", metavar="[ID]", required=False)
def check(party_id: str | None) -> None:
    """Test the links in both directions, and say what is wrong.

    Exits 1 if any link fails.
    """
    links = connect().check_peers(party_id)
    output.listing(links, "party_id url ok outbound inbound round_trip_ms", "There are no peers to check.")
    broken = [link for link in links if not link["ok"]]
    for link in broken:
        output.say(f"{link['party_id']}: {link['problem']} {link.get('remedy') or ''}".strip())
    if broken:
        raise SystemExit(Exit.REFUSED)


@peer.command(epilog="fedsched peer remove 10000")
@click.argument("party_id", metavar="ID")
def remove(party_id: str) -> None:
    """Stop trusting a party."""
    connect().remove_peer(party_id)
    output.result({"party_id": party_id, "removed": True}, f"Removed peer {party_id}.")
