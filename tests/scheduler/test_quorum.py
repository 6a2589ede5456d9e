"""A quorum on real servers: a site is killed while homo_lr trains, and the others finish the model."""

import csv
import io
import json

import numpy as np
import pytest

from tests.support.network import eventually

# The real component, with a checkpoint after every iteration. Its first version stops at the fourth.
PAUSING = """
import time
from pathlib import Path
from fedsched import component
from fedsched.components.learn import homo_lr
from fedsched.components.learn.inputs import INPUTS
from fedsched.components.learn.linear import descent

@component("pausing_lr", inputs=INPUTS, outputs=["data"], optional=["host"], predicts_alone=True, same_columns=True)
def pausing_lr(ctx, paused: str):
    descent.CHECKPOINT_INTERVAL_S = 0
    report = ctx.metric

    def metric(name, value, iteration=None):
        if ctx.version == 0 and iteration == 3:
            Path(paused).touch()
            while Path(paused).exists():
                time.sleep(0.02)
        report(name, value, iteration)

    ctx.metric = metric
    homo_lr.homo_lr(ctx, tol=1e-10, max_iter=60)
"""
PARTIES = {"guest": ["9999"], "host": ["10000", "10001"]}


def rows(seed):
    """Each site has its own scale, so that the pooled one changes when a site leaves."""
    random = np.random.default_rng(seed)
    features = random.normal(seed, 1 + seed, (120, 2))
    labels = random.random(120) < 1 / (1 + np.exp(features[:, 1] - features[:, 0]))
    return "id,a,b,y\n" + "".join(
        f"{n},{a},{b},{int(y)}\n" for n, ((a, b), y) in enumerate(zip(features, labels, strict=True))
    )


def study(train, parties=PARTIES, **keys):
    steps = {
        "read": {"uses": "reader", "with": {"table": "quorum/rows"}},
        "prepare": {
            "uses": "data_transform",
            "inputs": {"data": "read.data"},
            "with": {"label": "y", "standardize": True},
        },
        "train": {"inputs": {"train_data": "prepare.data"}, **train},
    }
    return {"parties": parties, "steps": steps, **keys}


def scores(party, job_id):
    return [float(row["score"]) for row in csv.DictReader(io.StringIO(party.output(job_id, "train")))]


@pytest.fixture
def sites(net):
    for seed, party in enumerate(net):
        party.upload("quorum/rows", rows(seed))
    return list(net)


@pytest.mark.slow
def test_training_goes_on_without_a_site_that_is_killed(net, sites, tmp_path):
    guest, host, victim = sites
    net.install("pausing_lr", PAUSING)
    paused = tmp_path / "paused"
    train = {"uses": "pausing_lr", "with": {"paused": str(paused)}}
    job_id = guest.submit(study(train, quorum={"host": 1}, quorum_wait="4s"), allow=["rows", "exact"])
    eventually(paused.exists, 60, lambda: guest.job(job_id))
    victim.kill()
    paused.unlink()  # The guest now sends to a party that is gone.

    job = guest.ended(job_id)
    assert (job["status"], job["reason"]) == ("success", None)
    assert [each["party_id"] for each in job["absent"]] == ["10001"]
    everyone, rest = ["10000", "10001", "9999"], ["10000", "9999"]
    assert job["took_part"] == {"read": everyone, "prepare": everyone, "train": rest}
    assert "Going on from the checkpoint" in guest.cli("job", "logs", job_id, "--step", "train").stdout
    assert "Party 10001 is unreachable" in guest.cli("job", "get", job_id).stdout
    host.ended(job_id)
    for party in (guest, host):
        assert party.get(f"/models/{job_id}")["took_part"] == job["took_part"]
        entries = map(json.dumps, party.cli("audit", "list", "--job", job_id, "-o", "json").json)
        assert sum("job.absent" in entry or "took_part" in entry for entry in entries) == 2

    plain = {"uses": "homo_lr", "with": {"tol": 1e-10, "max_iter": 60}}
    two = guest.run(study(plain, {**PARTIES, "host": ["10000"]}), allow=["rows", "exact"])
    assert scores(guest, job_id) == pytest.approx(scores(guest, two["job_id"]), abs=1e-4)

    together = guest.cli("model", "predict", job_id, "--table", "10000=quorum/rows", "-w", "-o", "json").json
    assert together["took_part"]["train"] == rest
    refused = guest.cli("model", "predict", job_id, "--table", "10001=quorum/rows", status=1)
    assert "absent when the model was trained" in refused.stderr

    victim.start()
    assert net.agreed(job_id)["absent"] == victim.job(job_id)["absent"]
    net.quiet()
    assert victim.request("GET", f"/models/{job_id}").status_code == 404


@pytest.mark.heavy
def test_a_site_predicts_alone_and_a_rerun_leaves_one_out(net, sites):
    guest, host, _ = sites
    job_id = guest.run(study({"uses": "homo_lr", "with": {"max_iter": 3}}))["job_id"]
    host.ended(job_id)
    alone = host.cli("model", "predict", job_id, "--table", "quorum/rows", "-w", "-o", "json").json
    assert alone["parties"] == {"host": ["10000"]}
    assert scores(host, alone["job_id"]) == pytest.approx(scores(host, job_id))

    again = guest.cli("job", "rerun", job_id, "--without", "10001", "-w", "-o", "json").json
    assert again["absent"] == [{"party_id": "10001", "reason": "Party 10001 was left out of this run."}]
    assert again["took_part"]["train"] == ["10000", "9999"]


def test_submit_notes_a_refusal_that_leaves_a_quorum(net, sites):
    guest, read = sites[0], {"uses": "reader", "with": {"table": "quorum/rows"}}
    job = {"parties": PARTIES, "quorum": {"host": 1}, "steps": {"read": read}}
    read["at"] = {"10001": {"table": "quorum/none"}}
    submitted = guest.post("/jobs", job=job)
    assert any("goes on without party 10001" in note and "quorum/none" in note for note in submitted["notes"])
    assert net.agreed(submitted["job_id"])["status"] == "success"

    read["at"] = {"host": {"table": "quorum/none"}}
    refusal = guest.request("POST", "/jobs", json={"job": job})
    assert not refusal.ok
    assert all(f"Party {party} has no table" in refusal.text for party in PARTIES["host"])


def test_columns_split_between_parties_refuse_a_quorum(sites):
    refusal = sites[0].request(
        "POST", "/jobs", json={"job": study({"uses": "hetero_lr"}, quorum={"host": 1})}
    )
    assert not refusal.ok
    assert "Step train needs every host" in refusal.text
