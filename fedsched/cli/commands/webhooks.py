"""`fedsched webhook`: manages webhooks."""

import click

from fedsched.cli.base import Group, connect
from fedsched.cli.display import output


@click.group(cls=Group, epilog="fedsched webhook add https://chat.example.org/hooks/fedsched")
def webhook() -> None:
    """Have an address called when a job ends or needs approval, or a schedule starts none."""


@webhook.command(
    epilog="fedsched webhook add https://chat.example.org/hooks/fedsched --event job.needs_approval"
)
@click.argument("url")
@click.option(
    "--event",
    "events",
    multiple=True,
    type=click.Choice(["job.ended", "job.needs_approval", "schedule.refused", "schedule.skipped"]),
    help="Repeatable.  [default: all]",
)
@click.option("--allow-plain-http", is_flag=True, help="Accept an http:// address beyond loopback.")
def add(url: str, events: tuple[str, ...], allow_plain_http: bool) -> None:
    """Add a webhook, and print the secret that signs its calls this once."""
    made = connect().add_webhook(url, events=events, allow_plain_http=allow_plain_http)
    output.result(made, output.fields(made, "id url events secret"))


@webhook.command("list", epilog="fedsched webhook list")
def list_() -> None:
    """List the webhooks, and how their calls fare."""
    output.listing(connect().webhooks(), "id url events undelivered problem", "No webhooks.")


@webhook.command(epilog="fedsched webhook remove k3vq8m2xw7ad")
@click.argument("webhook_id", metavar="ID")
def remove(webhook_id: str) -> None:
    """Remove a webhook, with the calls that it has yet to take."""
    connect().remove_webhook(webhook_id)
    output.result({"id": webhook_id, "removed": True}, f"Removed webhook {webhook_id}.")
