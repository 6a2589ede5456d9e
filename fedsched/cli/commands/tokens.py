"""`fedsched token`: manages users' tokens."""

import click

from fedsched.cli.base import Group, connect
from fedsched.cli.display import output


@click.group(cls=Group, epilog="fedsched token create ann --role submitter\nfedsched token revoke ann")
def token() -> None:
    """Give this party's users tokens of their own."""


@token.command(epilog="fedsched token create ann --role submitter")
@click.argument("name")
@click.option(
    "--role", required=True, type=click.Choice(["viewer", "submitter", "admin"]), help="What the user may do."
)
def create(name: str, role: str) -> None:
    """Make a token for the user NAME, and print it this once.

    A viewer reads jobs, metrics, summaries and lists, but no rows or logs. A submitter also works with
    tables, jobs and models. An admin also decides on peers, grants, approvals and tokens.
    """
    made = connect().create_token(name, role)
    output.result(made, made["token"])
    output.say(f"Give it to {name} for --token or FEDSCHED_TOKEN. It cannot be shown again.")


@token.command("list", epilog="fedsched token list")
def list_() -> None:
    """List the named users and their roles."""
    empty = "No named users. The home's `token` file is the built-in user admin."
    output.listing(connect().tokens(), "name role created_at created_by", empty)


@token.command(epilog="fedsched token revoke ann")
@click.argument("name")
def revoke(name: str) -> None:
    """End a user's access at once. Jobs that the user submitted go on."""
    connect().revoke_token(name)
    output.result({"name": name, "revoked": True}, f"Revoked the token of {name}.")
