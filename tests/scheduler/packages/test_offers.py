"""Offering, reviewing and accepting packages, and the versions that jobs and models keep."""

import base64
import json

import pytest

from fedsched import Conflict, FedschedError
from fedsched.trust.keys import load_key
from fedsched.worker.packages.archive import Contents
from tests.api.access.scene import signed
from tests.support.network import eventually
from tests.support.packages import needs_sandbox, package

pytestmark = needs_sandbox

GREETING = """
    import pyarrow as pa

    def square(x):
        return x * x

    @component("greet", outputs=["data"], reveals={"*": "aggregates"})
    def greet(ctx, table: TableName = "offers/t"):
        other = "host" if ctx.role == "guest" else "guest"
        ctx.send("rows", ctx.table(table).num_rows, other)
        (theirs,) = ctx.recv("rows", other).values()
        ctx.terms.fingerprint(theirs)
        ctx.metric("theirs", theirs)
        ctx.output("data", pa.table({"id": ["a"], "square": [ctx.get(ctx.remote(square, theirs))]}))
        print("greeted")
"""
JOB = {"parties": {"guest": ["9999"], "host": ["10000"]}, "steps": {"hello": {"uses": "greet"}}}

VERSIONED = """
    import os, time

    @component("versioned")
    def versioned(ctx, gate: str = "/"):
        while not os.path.exists(gate):
            time.sleep(0.02)
        ctx.summary({"version": %d})
        ctx.save_model(1)
"""


@pytest.mark.slow
def test_a_job_waits_for_an_offer_and_runs_once_that_digest_is_accepted(net, tmp_path):
    guest, host, folder = net[9999], net[10000], package(tmp_path / "p", GREETING)
    guest.upload("offers/t", "id,x\na,1\nb,2\n")
    host.upload("offers/t", "id,x\na,1\nb,2\nc,3\n")
    added = guest.cli("component", "add", folder, "-o", "json")
    digest = added.json["digest"]
    assert "in the sandbox" in added.stderr
    guest.cli("component", "offer", folder, "--to", "10000", "10001")
    assert (
        host.client.offers()
        == net[10001].client.offers()
        == [{"name": "shared", "from": "9999", "digest": digest}]
    )
    shown = host.cli("component", "review", "shared", "--save", tmp_path / "p.zip").stdout
    assert "steps.py" in shown and "any role learns aggregates" in shown and digest in shown
    assert not (host.home.root / "data/packages/code" / digest).exists()

    job_id = guest.submit(JOB)
    for party in (guest, host):
        party.until(job_id, lambda job: "accept the offer of package shared" in str(job["reason"]))
    with pytest.raises(Conflict, match="accept the offer"):
        host.client.job(job_id).approve()
    with pytest.raises(Conflict, match="No offer of package shared has the digest"):
        host.client.accept_offer("shared", "0" * 64)
    host.cli("component", "accept", "shared", "--digest", digest)

    ended = guest.ended(job_id)
    assert ended["status"] == "success", ended["reason"]
    assert guest.output(job_id, "hello").split()[1].endswith(",9")
    assert "greeted" in guest.cli("job", "logs", job_id).stdout
    assert host.client.offers() == []
    assert host.client.audit(action="package.accept")[0]["details"]["digest"] == digest

    # The next version.
    package(folder, GREETING.replace("aggregates", "rows"), **{"notes.txt": "new"})
    guest.client.add_package(folder)
    assert "copies of greet differ" in guest.request("POST", "/jobs", json={"job": JOB}).json()["detail"]
    guest.client.offer_package(folder, ["10000"])
    changes = host.client.review_offer("shared")["changes"]
    assert (changes["since"], changes["added"], changes["changed"]) == (digest, ["notes.txt"], ["steps.py"])
    assert "The declarations have changed" in host.cli("component", "review", "shared").stdout
    job_id = guest.submit(JOB)
    host.until(job_id, lambda job: "accept the offer" in str(job["reason"]))
    host.client.decline_offer("shared")
    assert "copies of greet differ" in guest.ended(job_id)["reason"]


@pytest.mark.slow
@pytest.mark.parametrize("role", ["guest", "host"])
def test_a_running_job_and_a_model_keep_their_version(net, tmp_path, role):
    """Where the host runs it, the initiator has no such package."""
    parties = {"guest": ["9999"], **({"host": ["10000"]} if role == "host" else {})}
    guest, party, gate = net[9999], net[int(parties[role][0])], tmp_path / "gates" / "open"
    gate.parent.mkdir()
    party.client.add_package(package(tmp_path / "p", VERSIONED % 1), read=[gate.parent])
    steps = {
        "a": {"uses": "versioned", "roles": [role], "with": {"gate": str(gate)}},
        "b": {"uses": "versioned", "roles": [role], "needs": ["a"]},
    }
    job_id = guest.submit({"parties": parties, "steps": steps})
    party.until(job_id, lambda job: job["status"] == "running")
    party.client.add_package(package(tmp_path / "p", VERSIONED % 2))
    with pytest.raises(Conflict, match=f"Job {job_id} uses package shared"):
        party.client.remove_package("shared")
    gate.touch()

    def versions(job_id):
        assert (ended := party.ended(job_id))["status"] == "success", ended["reason"]
        return {each["summary"]["version"] for each in party.get(f"/jobs/{job_id}/summaries")}

    assert versions(job_id) == {1}
    assert versions(guest.post(f"/models/{job_id}/predict", step="b")["job_id"]) == {1}
    assert versions(
        guest.submit({"parties": parties, "steps": {"b": {"uses": "versioned", "roles": [role]}}})
    ) == {2}
    assert job_id in party.client.remove_package("shared")["models"]
    eventually(lambda: not party.task_processes())
    assert [file.name for file in (party.home.root / "data/packages").rglob("*") if file.is_file()] == [
        "index.json"
    ]


@pytest.mark.slow
def test_an_offer_to_a_group_reaches_its_other_members(net, tmp_path):
    guest = net[9999].client
    guest.add_group("offered", [party.card for party in net])
    try:
        sent = guest.offer_package(package(tmp_path, GREETING), ["@offered"])
    finally:
        guest.remove_group("offered")
    assert (sent["to"], sent["installed"]) == (["10000", "10001"], False)
    assert [each["digest"] for each in net[10001].client.offers()] == [sent["digest"]]


def offer(net, files, components):
    body = {"archive": base64.b64encode(Contents(files).packed()).decode(), "components": components}
    return signed(net[10000], "9999", load_key(net[9999].home), "/party/offer", json.dumps(body).encode())


def test_an_offer_that_misstates_its_declarations_is_not_installed(net, tmp_path):
    files = {file.name: file.read_bytes() for file in package(tmp_path, GREETING).iterdir()}
    host, digest = net[10000], Contents(files).digest
    assert offer(net, files, [{"name": "greet", "digest": digest, "reveals": {}}]).ok
    assert "other declarations" in offer(net, files, [{"name": "greet", "digest": digest}]).text
    with pytest.raises(FedschedError, match="do not declare what party 9999 stated"):
        host.client.accept_offer("shared", digest)
    assert host.client.packages() == []
    assert not (host.home.root / "data/packages/code" / digest).exists()


def test_an_offer_with_a_path_outside_its_folder_is_refused(net):
    reply = offer(net, {"../../escaped.py": b""}, [{"name": "a", "digest": ""}])
    assert "not a plain file inside its folder" in reply.text
    assert net[10000].client.offers() == []
