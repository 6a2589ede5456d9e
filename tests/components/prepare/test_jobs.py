"""The steps that prepare tables, in whole jobs: FATE's files, predictions, and what crosses the wire."""

import csv
import json

import pytest

from tests.fate import examples as fate_examples
from tests.support.traffic import TABLE, audit

GUEST, HOST, THIRD = "9999", "10000", "10001"


def test_fates_toy_job(net, shared):
    dsl, conf = ((shared / "fate" / "jobs" / f"toy_{name}.json").read_text() for name in ("dsl", "conf"))
    job = net.agreed(net[GUEST].post("/jobs", dsl=dsl, conf=conf)["job_id"])
    assert job["status"] == "success", job["reason"]
    with net[GUEST].client as client:
        assert "The secure sum is 2000." in "".join(log["text"] for log in client.job(job["job_id"]).logs())


def test_the_runner_of_examples_tells_the_outcomes_apart(net, shared):
    examples, runner = fate_examples.load(shared / "fate"), fate_examples.Runner(net, shared / "fate")
    assert runner.run(examples["data_split/homo_data_split_validate"])[0] == "ran"
    outcome, detail, _ = runner.run(examples["column_expand/column-expand"])
    assert (outcome, "'ColumnExpand'" in detail) == ("refused", True)
    assert "'LocalBaseline'" in runner.run(examples["local_baseline/local_baseline-predict"])[1]
    no_table = json.dumps(examples["union/union-basic"]).replace('"experiment"', '"nowhere"')
    assert runner.run(json.loads(no_table))[0] == "failed"


def test_a_guests_column_under_common_names_the_party_and_the_column(net, shared):
    example = fate_examples.load(shared / "fate")["data_statistics/data_statistics_all_columns"]
    parameters = example["conf"]["component_parameters"]
    del parameters["role"]["host"]["0"]["data_transform_0"]
    parameters["common"]["data_transform_0"] = {"with_label": True, "label_name": "y"}
    outcome, reason, _ = fate_examples.Runner(net, shared / "fate").run(example)
    assert outcome == "failed"
    assert all(words in reason for words in ("data_transform_0", HOST, "no column 'y'", "`common`")), reason


def test_a_prediction_scales_all_new_rows_and_leaves_out_union_split_and_statistics(net):
    guest = net[GUEST]
    for name, lines in {"a": "p,0\nq,10", "b": "r,0\ns,10", "new": "t,5\nu,20"}.items():
        guest.upload(f"features/{name}", f"id,x\n{lines}\n")
    steps = {
        "a": {"uses": "reader", "with": {"table": "features/a"}},
        "b": {"uses": "reader", "with": {"table": "features/b"}},
        "both": {"uses": "union", "inputs": {"data": ["a.data", "b.data"]}},
        "split": {"uses": "homo_data_split", "inputs": {"data": "both.data"}, "with": {"test_size": 1}},
        "scale": {
            "uses": "feature_scale",
            "inputs": {"data": "split.train_data"},
            "with": {"method": "min_max"},
        },
        "describe": {"uses": "data_statistics", "inputs": {"data": "scale.data"}},
    }
    trained = guest.run({"parties": {"guest": [GUEST]}, "steps": steps})["job_id"]
    predicted = guest.cli("model", "predict", trained, "--table", "features/new", "-o", "json").json["job_id"]
    assert {task["step"] for task in guest.ended(predicted)["tasks"]} == {"a", "scale"}
    rows = csv.DictReader(guest.output(predicted, "scale").splitlines())
    assert {row["id"]: float(row["x"]) for row in rows} == {"t": 0.5, "u": 2}


@pytest.mark.slow
def test_counting_splitting_and_the_toy_leak_nothing(net):
    prepared = {"data": "prepare.data"}
    steps = {
        "read": {"uses": "reader", "with": {"table": TABLE}},
        "prepare": {
            "uses": "data_transform",
            "inputs": {"data": "read.data"},
            "at": {"guest": {"label": "y"}},
        },
        "scale": {"uses": "feature_scale", "inputs": prepared},
        "describe": {"uses": "data_statistics", "inputs": prepared},
        "count": {"uses": "intersection", "inputs": prepared, "with": {"count_only": True}},
        "quiet": {"uses": "intersection", "inputs": prepared, "with": {"tell_hosts": False}},
        "align": {"uses": "intersection", "inputs": prepared},
        "split": {
            "uses": "hetero_data_split",
            "inputs": {"data": "align.data"},
            "with": {"stratified": True},
        },
        "toy": {"uses": "secure_add"},
    }
    result = audit(net, {"parties": {"guest": [GUEST], "host": [HOST, THIRD]}, "steps": steps})
    job = result.recording.job
    assert job["status"] == "success", job["reason"]
    assert result.leaks == set()
    assert len(net[THIRD].output(job["job_id"], "split").splitlines()) == 1 + 32


@pytest.mark.slow
def test_sites_with_different_rows_give_one_row_the_same_score(net):
    for party, youngest in ((GUEST, 20), (HOST, 45)):
        rows = [
            f"r{n},{int(n % 40 + youngest > 52)},{n % 40 + youngest if n % 9 else ''}" for n in range(200)
        ]
        net[party].upload("pooled/rows", "\n".join(["id,y,age", *rows]))
        net[party].upload("pooled/new", "id,age\na,50\nb,NA\n")
    fill = {"label": "y", "missing_fill": "mean", "standardize": True}
    steps = {
        "read": {"uses": "reader", "with": {"table": "pooled/rows"}},
        "prepare": {"uses": "data_transform", "inputs": {"data": "read.data"}, "with": fill},
        "train": {"uses": "homo_lr", "inputs": {"train_data": "prepare.data"}, "with": {"max_iter": 3}},
    }
    trained = net[GUEST].run({"parties": {"guest": [GUEST], "host": [HOST]}, "steps": steps})["job_id"]
    tables = ("--table", "pooled/new", "--table", f"{HOST}=pooled/new")
    job = net[GUEST].cli("model", "predict", trained, *tables, "-o", "json").json["job_id"]
    assert net.agreed(job)["status"] == "success"
    with net[GUEST].client as one, net[HOST].client as other:
        scores = [each.job(job).output("train")["score"].to_pylist() for each in (one, other)]
    assert scores[0] == scores[1]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("given", "status"),
    [({"standardize": True}, "failed"), ({"standardize": True, "pooled": False}, "success"), ({}, "success")],
)
def test_sites_cannot_scale_in_steps_of_their_own_unawares(net, given, status):
    steps = {"read": {"uses": "reader", "with": {"table": (name := f"apart/{len(given)}")}}}
    for role, party in (("guest", GUEST), ("host", HOST)):
        net[party].upload(
            name, "\n".join(["id,y,age", *(f"r{n},{n % 2},{n % 2 + n % 3}" for n in range(40))])
        )
        steps[f"at_{role}"] = {
            "uses": "data_transform",
            "roles": [role],
            "inputs": {"data": "read.data"},
            "with": {"label": "y", **given},
        }
    steps["train"] = {"uses": "homo_lr", "inputs": {"train_data": ["at_guest.data", "at_host.data"]}}
    job = net.agreed(net[GUEST].submit({"parties": {"guest": [GUEST], "host": [HOST]}, "steps": steps}))
    assert job["status"] == status, job["reason"]
    assert status == "success" or "were fitted without party" in job["reason"]


@pytest.mark.slow
def test_a_prediction_gives_restored_labels_by_the_ids_as_written_and_needs_no_dropped_category(
    net, tmp_path
):
    guest = net[GUEST]
    rows = [f"p{n}@x.org,{'bad' if n % 4 > 1 else 'good'},{n % 4},{'ab'[n % 2]}" for n in range(40)]
    guest.upload("restored/rows", "\n".join(["id,y,x,kind", *rows]))
    (new := tmp_path / "new.csv").write_text("id,x\nAnn@X.org,3\nBO@x.org,0\n")
    guest.cli("table", "upload", str(new), "restored/new", "--id-format", "email")
    steps, before = {"read": {"uses": "reader", "with": {"table": "restored/rows"}}}, "read"
    for uses, given in {
        "encode": {"categories": {"kind": "one_hot"}, "other_level": False},
        "data_transform": {"label": "y", "label_type": "str"},
        "hetero_feature_selection": {"filters": [{"drop": ["kind_a", "kind_b"]}]},
        "label_transform": {"mapping": {"good": 0, "bad": 1}},
    }.items():
        steps[uses], before = {"uses": uses, "inputs": {"data": f"{before}.data"}, "with": given}, uses
    steps["train"] = {"uses": "homo_lr", "inputs": {"train_data": f"{before}.data"}}
    steps["restore"] = {
        "uses": "label_transform",
        "inputs": {"data": "train.data", "model": f"{before}.model"},
    }
    trained = guest.run({"parties": {"guest": [GUEST]}, "steps": steps})["job_id"]
    said = guest.cli("model", "predict", trained, "--table", "restored/new", "--scores", "-")
    scored = {row["id"]: row["prediction"] for row in csv.DictReader(said.stdout.splitlines())}
    assert scored == {"Ann@X.org": "bad", "BO@x.org": "good"}
    assert said.stderr.endswith("2 of 2 scored.\n")
