"""Checks that all parties hold the same ids in the same order, and reveals nothing else about them."""

import json

import pyarrow as pa

from fedsched import StepError
from fedsched.components import tables
from fedsched.components.crypto import blinding
from fedsched.components.star import GUEST, Star


def require_aligned(star: Star, table: pa.Table, what: str) -> None:
    """An intersection of one value, the whole list of ids. A plain digest would let a partner try guesses."""
    secret = blinding.new_secret()
    point = blinding.blind(secret, [json.dumps(tables.ids(table).to_pylist()).encode()])
    guest_point = star.announce("alignment_point", point)
    if not star.is_guest:
        star.send("alignment_reply", {"point": point, "tag": blinding.tag(secret, guest_point)}, GUEST)
        return
    for host in star.hosts:
        reply = star.recv("alignment_reply", host)
        if blinding.tag(secret, reply["point"]) != reply["tag"]:
            raise StepError(
                f"The guest and host {star.members[host][1]} do not have the same ids in the same order in "
                f"{what}. Add an intersection step before this one."
            )
