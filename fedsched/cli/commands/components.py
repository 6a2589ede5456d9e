"""`fedsched component`: lists and shows the installed components."""

import json
from typing import Any

import click

from fedsched.cli.base import Group, connect
from fedsched.cli.display import output
from fedsched.core.errors import NotFound, suggest


def _installed() -> list[dict[str, Any]]:
    catalog = connect().components()
    for file, why in catalog["broken"].items():
        output.say(f"Warning: {file} did not load: {why}")
    return list(catalog["components"])


@click.group(cls=Group, epilog="fedsched component show hetero_lr")
def component() -> None:
    """See what steps can use at this party."""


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
