"""The linear models on real parties: FATE's jobs against FATE's results, notes at submit, and checkpoints."""

import json

import pytest

from tests.fate import examples

INTERRUPTED = """
from fedsched import component
from fedsched.components.learn import hetero_lr
from fedsched.components.learn.inputs import INPUTS
from fedsched.components.learn.validation import Validation
from fedsched.components.learn.linear import descent

@component("interrupted_lr", inputs=INPUTS, outputs=["data"])
def interrupted_lr(ctx, fail: bool):
    descent.CHECKPOINT_INTERVAL_S = 0
    report = ctx.metric

    def metric(name, value, iteration=None):
        if fail and ctx.version == 0 and iteration == 3:
            raise RuntimeError
        report(name, value, iteration)

    ctx.metric = metric
    watch = Validation(patience=9)
    hetero_lr.hetero_lr(ctx, optimizer="adam", max_iter=5, batch_size=20, seed=1, validation=watch, key_length=1024)
"""
ROWS = "id,a,b,y\n" + "\n".join(f"{n},{n % 7 / 7},{n % 5 / 5},{int(n % 7 + n % 3 > 4)}" for n in range(40))


def metrics_of(party, job_id):
    return {metric["name"]: metric["value"] for metric in party.get(f"/jobs/{job_id}/metrics")}


def job(parties, train, label_at):
    return {
        "parties": parties,
        "steps": {
            "read": {"uses": "reader", "with": {"table": "linear/rows"}},
            "prepare": {
                "uses": "data_transform",
                "inputs": {"data": "read.data"},
                "at": {role: {"label": "y"} for role in label_at},
            },
            "train": {"inputs": {"train_data": "prepare.data", "validate_data": "prepare.data"}, **train},
        },
    }


def test_fates_homo_job_gives_the_published_auc_and_a_note(net, shared):
    fate, guest = shared / "fate", net[10000]
    for party, name in ((guest, "breast_homo_guest"), (net[9999], "breast_homo_host")):
        party.upload(f"experiment/{name}", (fate / "data" / f"{name}.csv").read_bytes())
    files = {name: (fate / f"jobs/homo_lr_{name}.json").read_text() for name in ("dsl", "conf")}
    reply = guest.request("POST", "/jobs", json=files).json()
    assert sum("each can work out the other's update" in note for note in reply["notes"]) == 1
    assert net.agreed(reply["job_id"])["status"] == "success"
    assert metrics_of(guest, reply["job_id"])["auc"] == pytest.approx(0.998095, abs=0.005)


@pytest.mark.parametrize(("hosts", "noted"), [(["10000"], True), (["10000", "10001"], False)])
def test_submit_notes_when_a_secure_sum_has_two_contributors(net, hosts, noted):
    for party in net:
        party.upload("linear/rows", ROWS)
    spec = job(
        {"guest": ["9999"], "host": hosts}, {"uses": "homo_lr", "with": {"max_iter": 1}}, ["guest", "host"]
    )
    reply = net[9999].request("POST", "/jobs", json={"job": spec}).json()
    assert any("each can work out the other's update" in note for note in reply["notes"]) == noted
    assert net.agreed(reply["job_id"])["status"] == "success"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "metric", "within"),
    [
        ("hetero_logistic_regression/hetero_lr_sparse", "auc", 0.005),
        ("hetero_linear_regression/linr_sparse", "r2_score", 0.03),
    ],
)
def test_fates_examples_give_fates_results(net, shared, name, metric, within):
    example = examples.load(shared / "fate")[name]
    outcome, detail, job_id = examples.Runner(net, shared / "fate").run(example)
    assert outcome == "ran", detail
    expected = json.loads((shared / "fate/results.json").read_text())[name]["train"][metric]
    found = metrics_of(net[example["conf"]["role"]["guest"][0]], job_id)[metric]
    assert found == pytest.approx(expected, abs=within)


@pytest.mark.heavy
def test_a_retry_goes_on_from_a_checkpoint_to_the_same_model(net):
    net.install("interrupted_learner", INTERRUPTED)
    for party in net:
        party.upload("linear/rows", ROWS)
    parties, summaries = {"guest": ["9999"], "host": ["10000"], "arbiter": ["10000"]}, []
    for fail in (False, True):
        train = {"uses": "interrupted_lr", "with": {"fail": fail}, "retries": 1, "retry_delay": 0}
        ended = net[9999].run(job(parties, train, ["guest"]))
        with net[9999].client as client:
            found = client.job(ended["job_id"])
            summaries.append([task["summary"] for task in found.summaries("train")])
            assert ("Going on from the checkpoint" in "".join(log["text"] for log in found.logs())) == fail
    assert summaries[0] == summaries[1]
    assert summaries[0][0]["iterations"] == 5
