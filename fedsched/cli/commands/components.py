"""`fedsched component`: shows the installed components, and installs, offers and accepts packages."""

import json
from typing import Any

import click

from fedsched.cli.base import Group, connect
from fedsched.cli.display import output
from fedsched.cli.display.review import blocks
from fedsched.core.errors import NotFound, suggest


def _installed() -> list[dict[str, Any]]:
    catalog = connect().components()
    for file, why in catalog["broken"].items():
        output.say(f"Warning: {file} did not load: {why}")
    return list(catalog["components"])


@click.group(cls=Group, epilog="fedsched component show hetero_lr")
def component() -> None:
    """See what steps can use here, and add or share packages."""


@component.command("list", epilog="fedsched component list")
def list_() -> None:
    """List the components, and the files that did not load."""
    output.listing(
        _installed(),
        "name roles purpose",
        "No components are installed.",
        roles=lambda found: found["roles"] or "any",
        purpose=lambda found: (found["doc"] or "").partition("\n")[0],
    )


@component.command(epilog="fedsched component show hetero_lr")
@click.argument("name")
def show(name: str) -> None:
    """Show a component's inputs, outputs and parameters."""
    by_name = {found["name"]: found for found in _installed()}
    if name not in by_name:
        raise NotFound(f"This party has no component {name!r}.", suggest(name, by_name, "components"))
    found = by_name[name]
    output.result(
        found,
        output.fields({**found, "roles": found["roles"] or "any"}, "name roles inputs outputs digest"),
        found["doc"],
        output.columns(
            found["parameters"],
            "parameter type default",
            parameter=lambda each: each["name"],
            default=lambda each: "(required)" if each["required"] else json.dumps(each["default"]),
        ),
    )


_read = click.option(
    "--read",
    multiple=True,
    metavar="PATH",
    help="A folder or file on the server's machine that its tasks may read.",
)
_no_sandbox = click.option(
    "--no-sandbox",
    is_flag=True,
    help="Run its code with the server's rights, which reach the key and every table.",
)
_sender = click.option("--from", "sender", metavar="PEER", help="Whose offer, if several have that name.")


def _show_installed(package: dict[str, Any]) -> None:
    if not package["sandboxed"]:
        output.say(f"Warning: package {package['name']} runs with no sandbox.")
    output.result(
        package,
        f"Installed package {package['name']}.",
        output.fields(package, "version digest components read"),
    )


@component.command(epilog="fedsched component add ./claims-model --read /srv/scans")
@click.argument("folder")
@_read
@_no_sandbox
def add(folder: str, read: tuple[str, ...], no_sandbox: bool) -> None:
    """Install a package here, with its dependencies.

    Running jobs and stored models keep the version that they began with.
    """
    _show_installed(connect().add_package(folder, read=read, sandbox=not no_sandbox, on_progress=output.say))


@component.command(epilog="fedsched component packages")
def packages() -> None:
    """List the installed packages."""
    output.listing(
        connect().packages(),
        "name version digest components sandboxed read",
        "No packages are installed. Install one with `fedsched component add`.",
        digest=lambda package: package["digest"][:12],
    )


@component.command(epilog="fedsched component remove claims-model")
@click.argument("name")
def remove(name: str) -> None:
    """Remove every version of a package."""
    removed = connect().remove_package(name)
    if removed["models"]:
        output.say(
            f"Warning: these models cannot predict until it is added again: {', '.join(removed['models'])}."
        )
    output.result(removed, f"Removed package {name}.")


@component.command(epilog="fedsched component offer ./claims-model --to 10000 --to 10001")
@click.argument("folder")
@click.argument("more", nargs=-1, metavar="[PEER]...")
@click.option(
    "--to", multiple=True, required=True, metavar="PEER...", help="The peers to send it to, or @GROUP."
)
@_no_sandbox
def offer(folder: str, more: tuple[str, ...], to: tuple[str, ...], no_sandbox: bool) -> None:
    """Send a package to peers, for their admins to review."""
    peers = [peer for word in (*to, *more) for peer in word.split(",")]
    sent = connect().offer_package(folder, peers, sandbox=not no_sandbox, on_progress=output.say)
    if not sent["installed"]:
        output.say("Note: This version is not installed here. For that, run `fedsched component add`.")
    output.result(sent, f"Offered package {sent['name']}.", output.fields(sent, "to digest"))


@component.command(epilog="fedsched component offers")
def offers() -> None:
    """List the packages that peers have offered."""
    output.listing(connect().offers(), "name from digest", "No offers wait for an answer.")


@component.command(epilog="fedsched component review claims-model --save claims-model.zip")
@click.argument("name")
@_sender
@click.option("--save", metavar="FILE", help="Also write its files to this zip archive.")
def review(name: str, sender: str | None, save: str | None) -> None:
    """Show an offer's files, dependencies, declarations and changes.

    None of its code runs.
    """
    client = connect()
    found = client.review_offer(name, sender=sender)
    if save:
        client.download_offer(name, save, digest=found["digest"])
        output.say(f"Wrote {save}.")
    output.result(found, *blocks(found))


@component.command(epilog="fedsched component accept claims-model --digest DIGEST")
@click.argument("name")
@click.option("--digest", required=True, metavar="DIGEST", help="The one that `component review` showed.")
@_read
@_no_sandbox
def accept(name: str, digest: str, read: tuple[str, ...], no_sandbox: bool) -> None:
    """Install an offer. Jobs that use it need an approval, or a grant that matches its components' names."""
    _show_installed(
        connect().accept_offer(name, digest, read=read, sandbox=not no_sandbox, on_progress=output.say)
    )


@component.command(epilog="fedsched component decline claims-model")
@click.argument("name")
@_sender
def decline(name: str, sender: str | None) -> None:
    """Delete an offer."""
    output.result(connect().decline_offer(name, sender=sender), f"Declined package {name}.")
