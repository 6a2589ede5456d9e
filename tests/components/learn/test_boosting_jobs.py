"""Binning, selection and boosting in whole jobs."""

import csv

import numpy as np
import pytest

GUEST, HOST = "9999", "10000"

# The host's first attempt dies just after it has saved its second tree.
INTERRUPTED = """
from fedsched import component
from fedsched.components.learn import hetero_secure_boost as boosting
from fedsched.components.learn.validation import Validation

@component("interrupted", inputs=["train_data", "validate_data", "test_data", "model"], outputs=["data"])
def interrupted(ctx):
    receive, trees = ctx.recv, []

    def counted(name, source):
        message = receive(name, source)
        if name == "derivatives":
            trees.append(name)
            assert ctx.resume() or len(trees) < 3
        return message

    ctx.recv = counted
    boosting.hetero_secure_boost(ctx, num_trees=3, bin_num=4, validation=Validation(), key_length=1024)
    ctx.metric("trees_grown", len(trees))
"""


def upload(net, name, x, y=None):
    guest = {"a": x[:, 0], "noise": x[:, 1]} | ({} if y is None else {"y": y})
    for party, columns in ((GUEST, guest), (HOST, {"b": x[:, 2], "noise": x[:, 3]})):
        rows = [",".join(map(str, row)) for row in zip(range(len(x)), *columns.values(), strict=True)]
        net[party].upload(name, "\n".join([",".join(["id", *columns]), *rows]))


def job_with(steps):
    first = {
        "read": {"uses": "reader", "with": {"table": "boosting/old"}},
        "prepare": {
            "uses": "data_transform",
            "inputs": {"data": "read.data"},
            "at": {"guest": {"label": "y"}},
        },
    }
    return {"parties": {"guest": [GUEST], "host": [HOST]}, "steps": first | steps}


def column(net, job_id, step, name):
    rows = csv.DictReader(net[GUEST].output(job_id, step).splitlines())
    return [float(row[name]) for row in sorted(rows, key=lambda row: int(row["id"]))]


X = np.random.default_rng(0).normal(size=(120, 4))
Y = (X[:, 0] + X[:, 2] > 0) * 1
SMALL = {"bin_num": 4, "key_length": 1024}


def test_a_prediction_bins_selects_and_scores_as_the_training_did(net):
    upload(net, "boosting/old", X, Y)
    upload(net, "boosting/new", X[:9])
    steps = {
        "align": {"uses": "intersection", "inputs": {"data": "prepare.data"}},
        "bins": {"uses": "hetero_feature_binning", "inputs": {"data": "align.data"}, "with": SMALL},
        "select": {
            "uses": "hetero_feature_selection",
            "inputs": {"data": "bins.data", "isometric_model": "bins.model"},
            "with": {"filters": [{"metric": "iv", "top_k": 2}]},
        },
        "train": {"uses": "hetero_secure_boost", "inputs": {"train_data": "select.data"}, "with": SMALL},
    }
    guest = net[GUEST]
    trained = guest.run(job_with(steps))["job_id"]
    assert np.mean(column(net, trained, "train", "prediction") == Y) > 0.8
    predicted = guest.cli("model", "predict", trained, "--table", "boosting/new", "-o", "json").json["job_id"]
    ended = net.agreed(predicted)
    assert ended["status"] == "success", ended["reason"]
    assert net[HOST].output(predicted, "select").splitlines()[0].replace('"', "") == "id,b"
    np.testing.assert_allclose(
        column(net, predicted, "train", "score"), column(net, trained, "train", "score")[:9]
    )


@pytest.mark.slow
def test_a_retry_grows_only_the_trees_after_its_checkpoint(net):
    net.install("interrupted_boosting", INTERRUPTED)
    upload(net, "boosting/old", X, Y)
    inputs = {"train_data": "prepare.data", "validate_data": "prepare.data"}
    steps = {
        "whole": {
            "uses": "hetero_secure_boost",
            "inputs": inputs,
            "with": SMALL | {"num_trees": 3, "validation": {}},
        },
        "again": {"uses": "interrupted", "inputs": inputs, "retries": 1, "retry_delay": 0},
    }
    job_id = net[GUEST].run(job_with(steps))["job_id"]
    assert column(net, job_id, "again", "score") == column(net, job_id, "whole", "score")
    assert [metric["value"] for metric in net[HOST].get(f"/jobs/{job_id}/metrics")] == [1]
    metrics = net[GUEST].get(f"/jobs/{job_id}/metrics")
    whole, again = (
        [(m["name"], m["iteration"], m["value"]) for m in metrics if m["step"] == step] for step in steps
    )
    assert len(whole) == 15 and [m for m in again if m[0] != "trees_grown"] == whole
