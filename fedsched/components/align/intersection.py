"""Private set intersection by elliptic-curve Diffie-Hellman, between the guest and each host."""

import os
from hashlib import shake_256

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fedsched import Context, StepError, component
from fedsched.components import tables
from fedsched.components.communicator import GUEST, Communicator
from fedsched.components.crypto import blinding, spreading

# A message holds at most 2 MB of points: a few seconds' work.
CHUNK_IDS = 65_536


@component(
    "intersection",
    inputs=["data"],
    outputs=["data"],
    roles=["guest", "host"],
    required_inputs=["data"],
    required_roles=["guest"],
    agree=["count_only", "tell_hosts"],
    talks=[("guest", "host")],
)
def intersection(
    ctx: Context, only_ids: bool = False, count_only: bool = False, tell_hosts: bool = True
) -> None:
    """Outputs the rows whose id every party has, in the same order at each, and reveals no other id."""
    comm = Communicator(ctx)
    table = tables.table_input(ctx, "data")
    id_name, ids, rows = tables.id_name(table), tables.ids(table), table.num_rows
    _refuse_repeats(ids, id_name)
    ctx.summary({"rows": rows})
    count = rows
    if comm.hosts:
        # A random order, because the guest sees at which places a host's ids match.
        shuffle = _order(os.urandom(32), rows)
        places = _match(ctx, comm, ids.take(shuffle), hide_order=count_only)
        if not (comm.is_guest or tell_hosts):
            print("Only the guest learns the result.")
            return
        if count_only:
            count = len(places[GUEST]) if comm.is_guest else 0
            count = comm.broadcast("count", count) if tell_hosts else count
        else:
            for host in comm.hosts if comm.is_guest and tell_hosts else ():
                comm.send("common_places", places[host], host)
            common = shuffle[places[GUEST] if comm.is_guest else comm.recv("common_places", GUEST)]
            table, count = table.take(common[pc.sort_indices(ids.take(common)).to_numpy()]), len(common)
    print(f"{count} of this party's {rows} ids are common to all.")
    ctx.metric("intersection_rows", count)
    ctx.summary({"intersection_rows": count})
    if only_ids:
        table = tables.with_marks(table.select([id_name]), {tables.LABEL: None})
    if not count_only:
        ctx.output("data", tables.with_marks(table, {tables.ID: id_name}))


def _order(seed: bytes, count: int) -> NDArray[np.int64]:
    return np.argsort(np.frombuffer(shake_256(seed).digest(8 * count), "<u8"), kind="stable")


def _refuse_repeats(ids: pa.ChunkedArray, name: str) -> None:
    counts = pc.value_counts(ids)
    if len(counts) < len(ids):
        repeated = counts.field("values").filter(pc.greater(counts.field("counts"), 1))
        print(f"{len(repeated)} ids are repeated, among them {repeated[:10].to_pylist()}.")
        raise StepError(
            f"The id column {name!r} holds repeated ids; this party's log shows some. "
            "Keep one row for each id, or upload the table with another --id-column."
        )


def _match(
    ctx: Context, comm: Communicator, ids: pa.ChunkedArray, hide_order: bool
) -> dict[int, NDArray[np.int64]]:
    """At the guest, the positions of the common ids in each seat's list. At a host, nothing.

    With `hide_order` the hosts shuffle the guest's list, so that the guest learns only how many match.
    """
    seed = _seed_of_hosts(comm) if hide_order else b""
    tags = _tag_partners(ctx, comm, ids)
    if not comm.is_guest:
        listed = np.frombuffer(b"".join(tags[GUEST]), np.uint8).reshape(-1, blinding.TAG_BYTES)
        if hide_order:
            listed = listed[_order(seed, len(listed))]
        for start in range(0, len(listed), CHUNK_IDS):
            comm.send("tags", listed[start : start + CHUNK_IDS].tobytes(), GUEST)
        return {}

    # For each host, where each of the guest's ids is in that host's list, or -1.
    matches = {}
    for host in comm.hosts:
        own = [comm.recv("tags", host) for _ in range(0, len(ids), CHUNK_IDS)]
        found = pc.index_in(_as_array(own), value_set=_as_array(tags[host]))
        matches[host] = found.fill_null(-1).to_numpy()
    common = np.flatnonzero(np.all([match >= 0 for match in matches.values()], axis=0))
    return {GUEST: common} | {host: np.sort(matches[host][common]) for host in comm.hosts}


def _seed_of_hosts(comm: Communicator) -> bytes:
    """The first host's seed, which it sends to each other host under a Diffie-Hellman key. The guest gets none."""
    secret, seed, first = blinding.new_secret(), os.urandom(blinding.TAG_BYTES), comm.hosts[0]
    points = comm.all_gather("seed_point", blinding.blind(secret, [b"seed"]))

    def masked(value: bytes, partner: int) -> bytes:
        return bytes(a ^ b for a, b in zip(value, blinding.tag(secret, points[partner]), strict=True))

    sent = {
        other: masked(seed, other) if comm.rank == first and other != GUEST else None for other in comm.others
    }
    received = comm.all_to_all("seed", sent)
    if comm.is_guest:
        return b""
    return seed if comm.rank == first else masked(received[first], first)


def _tag_partners(ctx: Context, comm: Communicator, ids: pa.ChunkedArray) -> dict[int, list[bytes]]:
    """Sends this party's ids blinded once, and returns each neighbour's blinded twice, in chunks."""
    secret, spread = blinding.new_secret(), spreading.over_cores(ctx)

    def blind_ids(part: pa.ChunkedArray) -> list[bytes]:
        return [blinding.blind(secret, part.to_pylist())]

    def tag_points(part: NDArray[np.uint8]) -> list[bytes]:
        return [blinding.tag(secret, part.tobytes())]

    for neighbour in comm.neighbours:
        comm.send("size", len(ids), neighbour)
    sizes = {neighbour: comm.recv("size", neighbour) for neighbour in comm.neighbours}
    done, total = 0, len(ids) + sum(sizes.values())
    for start in range(0, len(ids), CHUNK_IDS):
        chunk = ids.slice(start, CHUNK_IDS).cast(pa.large_binary())
        points = b"".join(spread(blind_ids, chunk))
        for neighbour in comm.neighbours:
            comm.send("points", points, neighbour)
        done += len(chunk)
        ctx.progress(done / total)
    tags: dict[int, list[bytes]] = {neighbour: [] for neighbour in sizes}
    for neighbour, size in sizes.items():
        for _ in range(0, size, CHUNK_IDS):
            points = comm.recv("points", neighbour)
            rows = np.frombuffer(points, np.uint8).reshape(-1, blinding.POINT_BYTES)
            tags[neighbour].append(b"".join(spread(tag_points, rows)))
            done += len(rows)
            ctx.progress(done / total)
    return tags


def _as_array(chunks: list[bytes]) -> pa.Array:
    tags = pa.py_buffer(b"".join(chunks))
    return pa.Array.from_buffers(pa.binary(blinding.TAG_BYTES), tags.size // blinding.TAG_BYTES, [None, tags])
