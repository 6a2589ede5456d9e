"""FATE's own logistic regression job, unchanged, with 2048-bit keys."""

import io
import statistics
import time
from pathlib import Path

from benchmarks.parties import cpu_s, parties
from benchmarks.report import Figure

FATE = Path(__file__).parents[3] / "shared" / "fate"
GUEST, HOST = "10000", "9999"


def figures():
    with parties(2) as network:
        _upload(network, "breast")
        wall_s = statistics.median(_train(network)[0] for _ in range(3))
        yield Figure("FATE's hetero_lr job", wall_s, "s", 9)
        (few_s, _), (many_s, busy) = (
            _upload(network, "default_credit", rows) or _train(network) for rows in (7_500, 30_000)
        )
    yield Figure(
        f"The same on 30,000 rows against 7,500: {many_s:.0f} s against {few_s:.1f}", many_s / few_s, "×", 4
    )
    yield Figure("Cores busy on 30,000 rows", busy, "cores", at_least=1.8)


def _upload(network, data_set, rows=None):
    """The guest's first rows, and the host's rows with those ids, under the names that the job reads."""
    guest, host = (
        (FATE / "data" / f"{data_set}_hetero_{role}.csv").read_text().splitlines()
        for role in ("guest", "host")
    )
    guest = guest[: rows and rows + 1]
    ids = {line.partition(",")[0] for line in guest}
    host = [line for line in host if line.partition(",")[0] in ids]
    for party, role, lines in ((GUEST, "guest", guest), (HOST, "host", host)):
        content = io.BytesIO("\n".join(lines).encode())
        network[party].client.upload_table(content, f"experiment/breast_hetero_{role}", replace=True)


def _train(network):
    """The wall time, and how many cores were busy on average."""
    files = {kind: FATE / "jobs" / f"hetero_lr_{kind}.json" for kind in ("dsl", "conf")}
    before_s, began_s = cpu_s(network), time.perf_counter()
    network[GUEST].client.submit(**files).wait(timeout=3600).raise_for_status()
    wall_s = time.perf_counter() - began_s
    return wall_s, (cpu_s(network) - before_s) / wall_s
