"""Checks that all parties hold the same ids in the same order, and reveals nothing else about them."""

import json

import pyarrow as pa

from fedsched import StepError
from fedsched.components import tables
from fedsched.components.communicator import GUEST, Communicator
from fedsched.components.crypto import blinding


def require_aligned(comm: Communicator, table: pa.Table, what: str) -> None:
    """Compares the whole list of ids by blinding it as one value. A plain digest would let a partner try guesses."""
    secret = blinding.new_secret()
    point = blinding.blind(secret, [json.dumps(tables.ids(table).to_pylist()).encode()])
    guest_point = comm.broadcast("alignment_point", point)
    if not comm.is_guest:
        comm.send("alignment_reply", {"point": point, "tag": blinding.tag(secret, guest_point)}, GUEST)
        return
    for host in comm.hosts:
        reply = comm.recv("alignment_reply", host)
        if blinding.tag(secret, reply["point"]) != reply["tag"]:
            raise StepError(
                f"The guest and host {comm.seats[host][1]} do not have the same ids in the same order in "
                f"{what}. Add an intersection step before this one."
            )
