"""A party whose home is on a full disk says so, and can be cleared up."""

from contextlib import closing

import pytest

from tests.support.disks import fill
from tests.support.network import Network, chain, eventually

pytestmark = pytest.mark.slow

ALONE = {"guest": [9999]}
WRITER = """
    import pyarrow as pa
    from fedsched import component

    @component("writer", outputs=["data"], talks=[])
    def writer(ctx):
        ctx.output("data", pa.table({"id": range(2_000_000)}))
"""


def test_space_can_be_freed_on_a_full_disk(small_disk):
    with closing(Network(small_disk, ["9999"])) as net:
        party = net[9999]
        party.install("writer", WRITER)
        net.start()
        failed = party.ended(party.submit(chain(ALONE, a={"uses": "writer"})))
        assert "its disk is full" in failed["reason"]
        party.upload("t/large", "id\n" + "".join(f"row-{n:020}\n" for n in range(40_000)))
        party.run(chain(ALONE, a={}))

        def readiness():
            return party.http.get(f"{party.url}/readyz")

        fill(small_disk)
        assert (readiness().status_code, readiness().json()["detail"]) == (
            503,
            "The disk of party 9999 is full.",
        )
        party.cli("job", "delete", failed["job_id"])
        assert len(party.cli("gc", "--older-than", "0s", "-o", "json").json) == 1
        assert readiness().status_code == 503
        party.cli("table", "delete", "t/large")
        eventually(lambda: readiness().ok and (party.home.root / "fedsched.db.reserve").exists())

        party.upload("t/small", "id\na\n")
        party.stop()
        fill(small_disk)
        party.begin()
        eventually(lambda: party.process.poll() is not None or _answers(party))
        party.cli("table", "delete", "t/small")

        # With the reserve spent too, nothing can be done but to say why.
        party.stop()
        fill(small_disk)
        assert "No space left on device" in party.cli("serve", status=1).stderr
        assert "Traceback" not in party.log


def _answers(party):
    try:
        return party.http.get(f"{party.url}/healthz").ok
    except OSError:
        return False
