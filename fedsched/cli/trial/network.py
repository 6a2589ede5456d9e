"""`fedsched network`: starts and stops several parties on this machine."""

import re
import shlex
from pathlib import Path

import click

from fedsched.cli.base import Group
from fedsched.cli.display import output
from fedsched.core.errors import NotFound

DEFAULT_PARTIES = ("9999", "10000", "10001")

_folder_argument = click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))


def _party_ids(_context: click.Context, _option: click.Parameter, value: str | None) -> list[str]:
    if value is None:
        return []
    from fedsched.core.names import ID_PATTERN

    party_ids = [word.strip() for word in value.split(",")]
    for party_id in party_ids:
        if not re.fullmatch(ID_PATTERN, party_id):
            raise click.BadParameter(f"{party_id!r} is not a party id; write it like 9999 or bank-a.")
        if party_ids.count(party_id) > 1:
            raise click.BadParameter(f"{party_id} is named twice.")
    return party_ids


@click.group(cls=Group, epilog="fedsched network up net --parties 9999,10000\nfedsched network down net")
def network() -> None:
    """Run several parties on this machine, to try things on."""


@network.command(epilog="fedsched network up net --parties 9999,10000,10001\nfedsched --home net/9999 status")
@_folder_argument
@click.option(
    "--parties",
    metavar="ID,ID...",
    callback=_party_ids,
    help=f"The parties.  [default: those in DIR, or else {','.join(DEFAULT_PARTIES)}]",
)
@click.option("--cores", type=click.IntRange(1), metavar="N", help="Each new party's slots for tasks.")
@click.option("--no-grants", is_flag=True, help="Grant nothing, so that partners' jobs wait for approval.")
def up(folder: Path, parties: list[str], cores: int | None, no_grants: bool) -> None:
    """Make, pair and start parties on loopback.

    Each party gets the home DIR/ID and logs to DIR/ID/server.log. Unless --no-grants, each may use and see
    everything at the others. On an existing DIR, this starts those that are down.
    """
    from fedsched.cli.trial import homes, servers

    homes.forget_own_party()
    party_ids = parties or [home.root.name for home in homes.homes_in(folder)] or DEFAULT_PARTIES
    with servers.interruptible():
        members = homes.make(folder, party_ids, cores=cores, grants=not no_grants)
        started = servers.start(members)
    rows = [
        {"party_id": m.root.name, "url": m.server_url(), "home": str(m.root), "started": m in started}
        for m in members
    ]
    output.result(
        rows,
        output.columns(rows, "party_id url home started"),
        f"Act as a party:  export FEDSCHED_HOME={shlex.quote(str(members[0].root))}\n"
        f"Stop them all:   fedsched network down {shlex.quote(str(folder))}",
    )


@network.command(epilog="fedsched network down net")
@_folder_argument
def down(folder: Path) -> None:
    """Stop the network's servers, and keep their homes."""
    from fedsched.cli.trial import homes, servers

    members = homes.homes_in(folder)
    if not members:
        raise NotFound(f"There is no network in {folder}.", "Name the DIR that `network up` was given.")
    stopped = servers.stop(members)
    rows = [{"party_id": m.root.name, "home": str(m.root), "stopped": m in stopped} for m in members]
    names = ", ".join(member.root.name for member in stopped)
    output.result(rows, f"Stopped {names}." if stopped else "No server was running.")
