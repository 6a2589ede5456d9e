"""`fedsched group`: pairs with a consortium, and gives it a name."""

from typing import Any

import click

from fedsched.cli.base import PATH, Group, connect
from fedsched.cli.commands.peers import CONFIRM, reach_options, read_card, read_reach, served_or_not
from fedsched.cli.display import output


@click.group(cls=Group, epilog="fedsched group add cohort cards/*.json\nfedsched grant add @cohort --relay")
def group() -> None:
    """Name a set of parties, for grants, job files and offers."""


@group.command(epilog="fedsched group add cohort cards/*.json\nfedsched group add cohort newcomer.json")
@click.argument("name")
@click.argument("files", metavar="CARD_FILE...", nargs=-1, required=True, type=PATH)
@reach_options
def add(name: str, files: tuple[str, ...], **reach: Any) -> None:
    """Pair with the parties on these cards, and put them in a group.

    @NAME then stands for its members, and the group's grants hold for the new ones too. This party is a member
    if its own card is among them. A party that is paired already keeps its key and options. The server need not
    be running.
    """
    cards, options = [read_card(file) for file in files], read_reach(reach)
    added = served_or_not(lambda party: party.add_group(name, cards, **options))
    peers = output.columns(added["peers"], "party_id url fingerprint") if added["peers"] else ""
    output.result(added, f"{peers}\n@{added['name']} stands for {', '.join(added['members'])}.".lstrip())
    for note in [*added["notes"], *filter(None, (each["note"] for each in added["peers"]))]:
        output.say(note)
    if added["peers"]:
        output.say(CONFIRM)


@group.command("list", epilog="fedsched group list")
def list_() -> None:
    """List the groups and their members."""
    groups = served_or_not(lambda party: party.groups())
    output.listing(groups, "name members", "No groups yet. Make one with `fedsched group add`.")


@group.command(epilog="fedsched group remove cohort clinic\nfedsched group remove cohort")
@click.argument("name")
@click.argument("parties", metavar="[PARTY]...", nargs=-1)
def remove(name: str, parties: tuple[str, ...]) -> None:
    """Take these parties out of a group, or remove the group and its grants.

    They stay paired. Live jobs that depend on the group's grants to them are stopped.
    """
    removed = connect().remove_group(name, parties)
    what = f"{', '.join(removed['members'])} from " if parties else ""
    output.result(removed, f"Removed {what}group {removed['name']}.")
