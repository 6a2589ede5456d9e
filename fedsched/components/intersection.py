"""Private set intersection by elliptic-curve Diffie-Hellman, between the guest and each host."""

import os

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fedsched import Context, StepError, component
from fedsched.components import tables
from fedsched.components.crypto import blinding, spreading
from fedsched.components.star import GUEST, Star

# A message holds at most 2 MB of points: a few seconds' work.
CHUNK_IDS = 65_536


@component(
    "intersection",
    inputs=["data"],
    outputs=["data"],
    roles=["guest", "host"],
    required_inputs=["data"],
    required_roles=["guest"],
    talks=[("guest", "host")],
)
def intersection(ctx: Context, only_ids: bool = False) -> None:
    """Outputs the rows whose id every party has, in the same order at each, and reveals no other id."""
    star = Star(ctx)
    table = tables.table_input(ctx, "data")
    id_name, ids, rows = tables.id_name(table), tables.ids(table), table.num_rows
    _refuse_repeats(ids, id_name)
    if star.hosts:
        # A random order, because the guest sees at which places a host's ids match.
        shuffle = np.argsort(np.frombuffer(os.urandom(8 * rows), np.uint64))
        common = shuffle[_common_places(ctx, star, ids.take(shuffle))]
        table = table.take(common[pc.sort_indices(ids.take(common)).to_numpy()])
    if only_ids:
        table = tables.with_marks(table.select([id_name]), {tables.LABEL: None})
    print(f"{table.num_rows} of this party's {rows} ids are common to all.")
    ctx.metric("intersection_rows", table.num_rows)
    ctx.summary({"rows": rows, "intersection_rows": table.num_rows})
    ctx.output("data", tables.with_marks(table, {tables.ID: id_name}))


def _refuse_repeats(ids: pa.ChunkedArray, name: str) -> None:
    counts = pc.value_counts(ids)
    if len(counts) < len(ids):
        repeated = counts.field("values").filter(pc.greater(counts.field("counts"), 1))
        print(f"{len(repeated)} ids are repeated, among them {repeated[:10].to_pylist()}.")
        raise StepError(
            f"The id column {name!r} holds repeated ids; this party's log shows some. "
            "Keep one row for each id, or upload the table with another --id-column."
        )


def _common_places(ctx: Context, star: Star, ids: pa.ChunkedArray) -> NDArray[np.int64]:
    tags = _tag_partners(ctx, star, ids)
    if not star.is_guest:
        for chunk in tags[GUEST]:
            star.send("tags", chunk, GUEST)
        places: NDArray[np.int64] = star.recv("common_places", GUEST)
        return places

    # For each host, where each of the guest's ids is in that host's list, or -1.
    matches = {}
    for host in star.hosts:
        own = [star.recv("tags", host) for _ in range(0, len(ids), CHUNK_IDS)]
        found = pc.index_in(_as_array(own), value_set=_as_array(tags[host]))
        matches[host] = found.fill_null(-1).to_numpy()
    common = np.flatnonzero(np.all([match >= 0 for match in matches.values()], axis=0))
    for host in star.hosts:
        star.send("common_places", np.sort(matches[host][common]), host)
    return common


def _tag_partners(ctx: Context, star: Star, ids: pa.ChunkedArray) -> dict[int, list[bytes]]:
    """Sends this party's ids blinded once, and returns each neighbour's blinded twice, in chunks."""
    secret, spread = blinding.new_secret(), spreading.over_cores(ctx)

    def blind_ids(part: pa.ChunkedArray) -> list[bytes]:
        return [blinding.blind(secret, part.to_pylist())]

    def tag_points(part: NDArray[np.uint8]) -> list[bytes]:
        return [blinding.tag(secret, part.tobytes())]

    for neighbour in star.neighbours:
        star.send("size", len(ids), neighbour)
    sizes = {neighbour: star.recv("size", neighbour) for neighbour in star.neighbours}
    done, total = 0, len(ids) + sum(sizes.values())
    for start in range(0, len(ids), CHUNK_IDS):
        chunk = ids.slice(start, CHUNK_IDS).cast(pa.large_binary())
        points = b"".join(spread(blind_ids, chunk))
        for neighbour in star.neighbours:
            star.send("points", points, neighbour)
        done += len(chunk)
        ctx.progress(done / total)
    tags: dict[int, list[bytes]] = {neighbour: [] for neighbour in sizes}
    for neighbour, size in sizes.items():
        for _ in range(0, size, CHUNK_IDS):
            points = star.recv("points", neighbour)
            rows = np.frombuffer(points, np.uint8).reshape(-1, blinding.POINT_BYTES)
            tags[neighbour].append(b"".join(spread(tag_points, rows)))
            done += len(rows)
            ctx.progress(done / total)
    return tags


def _as_array(chunks: list[bytes]) -> pa.Array:
    tags = pa.py_buffer(b"".join(chunks))
    return pa.Array.from_buffers(pa.binary(blinding.TAG_BYTES), tags.size // blinding.TAG_BYTES, [None, tags])
