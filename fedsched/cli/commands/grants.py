"""`fedsched grant`: says what peers' jobs may use."""

from collections.abc import Sequence

import click

from fedsched.cli.base import Group, connect, duration
from fedsched.cli.display import output

SHOWABLE = ("catalog", "metrics", "summary", "spans")
_KEYS = "id peer tables components show expires_at"


def _showable(context: click.Context, option: click.Parameter, values: tuple[str, ...]) -> list[str]:
    words = [word.strip() for value in values for word in value.split(",")]
    return [click.Choice(SHOWABLE).convert(word, option, context) for word in words if word]


@click.group(cls=Group, epilog="fedsched grant add 9999 --table 'shared/*' --component '*'")
def grant() -> None:
    """Say what a peer's jobs may use without approval."""


@grant.command(
    epilog="fedsched grant add 9999 --table 'shared/*' --component reader --component intersection\n"
    "fedsched grant add 9999 --table '*' --component '*' --show catalog,metrics --until 30d"
)
@click.argument("peer")
@click.option("--table", "tables", metavar="GLOB", multiple=True, help="Tables it may read; repeatable.")
@click.option("--component", "components", metavar="GLOB", multiple=True, help="What it may run; repeatable.")
@click.option(
    "--show",
    metavar="LIST",
    multiple=True,
    callback=_showable,
    help=f"What it may see: {','.join(SHOWABLE)}.",
)
@click.option("--until", metavar="DURATION", callback=duration, help="End the grant after this long.")
def add(peer: str, until: str | None, **granted: Sequence[str]) -> None:
    """Let a peer's jobs use these tables and components.

    A job that no grant covers waits for `job approve`. A grant shows nothing unless --show says so.
    """
    if not any(granted.values()):
        raise click.UsageError("Say what to grant, with --table, --component or --show.")
    made = connect().grant(peer, until=until, **granted)
    output.result(made, output.columns([made], _KEYS))


@grant.command("list", epilog="fedsched grant list")
def list_() -> None:
    """List the grants."""
    output.listing(connect().grants(), _KEYS, "No grants: every peer's job waits for approval.")


@grant.command(epilog="fedsched grant remove k3vq8m2xw7ad")
@click.argument("grant_id", metavar="ID")
def remove(grant_id: str) -> None:
    """Withdraw a grant. Live jobs that depend on it are stopped."""
    connect().remove_grant(grant_id)
    output.result({"id": grant_id, "removed": True}, f"Removed grant {grant_id}.")
