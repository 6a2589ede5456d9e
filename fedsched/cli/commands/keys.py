"""`fedsched key`: replaces the party's signing key."""

import click

from fedsched.cli.base import Group, connect
from fedsched.cli.display import output


@click.group(cls=Group, epilog="fedsched key rotate")
def key() -> None:
    """Look after the key with which this party signs."""


@key.command(epilog="fedsched key rotate")
def rotate() -> None:
    """Replace this party's key. Jobs go on.

    The old key vouches for the new one, so partners have nothing to do: each takes it at the next contact,
    and refuses the old one from then on. If the old key was stolen, they must also add the new card.
    """
    rotated = connect().rotate_key()
    lines = [f"The new key's fingerprint is {rotated['fingerprint']}. Back up party.key again."]
    if rotated["told"]:
        lines.append(f"These peers have taken it: {', '.join(rotated['told'])}.")
    if rotated["pending"]:
        lines.append(
            f"These accept the old key until they are next reached: {', '.join(rotated['pending'])}."
        )
    output.result(rotated, "\n".join(lines))
