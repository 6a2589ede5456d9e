"""Flower apps on real servers, in the sandbox. Their dependencies come from the package index."""

import json
import os
import shutil
import tempfile
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from fedsched import Invalid
from tests.support.flower import EXAMPLES, add_everywhere, app, job
from tests.support.network import Network
from tests.support.packages import needs_sandbox

pytestmark = [pytest.mark.slow, pytest.mark.sqlite_only, needs_sandbox, pytest.mark.timeout(900)]

ALL = ["9999", "10000", "10001"]
# What examples/flower_numpy gives on Flower 1.42.0's own runtime. `make bench PARTS=flower` prints them.
ON_FLOWER = [1.0390377255042922, 0.3760181902536211, -0.5360540193410539, -0.09359543184113556]
CONFIG = 'case = "records"\nleast = 3\nfails = -1\ngroup = {rate = 1, name = "a"}'
# Folders of wheels that pip has been told of.
WHEELS = os.environ.get("PIP_FIND_LINKS", "").split()


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    folder = tmp_path_factory.mktemp("flower")
    variables = {"UV_CACHE_DIR": str(folder / "cache")} | (
        {"UV_FIND_LINKS": ",".join(WHEELS)} if WHEELS else {}
    )
    with closing(Network(folder, cores=4)) as network:
        network[9999].start(**variables)
        yield network.start()


@pytest.fixture(scope="module")
def cases(network, tmp_path_factory):
    folder = tmp_path_factory.mktemp("cases") / "app"
    add_everywhere(network, app(folder, "cases", Path(__file__).with_name("cases.py").read_text(), CONFIG))
    return folder


def run(network, spec):
    return network[9999].client.submit(spec).wait(600).raise_for_status()


def written(job, folder, name, role="server"):
    job.download_files("train", folder := Path(tempfile.mkdtemp(dir=folder)), role=role)
    return json.loads((folder / name).read_text())


def curve(job, name, role="server"):
    found = [each for each in job.metrics("train") if (each["name"], each["role"]) == (name, role)]
    return {each["iteration"]: each["value"] for each in found}


def test_an_app_gives_the_weights_that_it_gives_on_flowers_runtime(network, tmp_path):
    add_everywhere(network, EXAMPLES / "flower_numpy")
    ended = run(network, job("flower-numpy", ALL))
    assert list(curve(ended, "evaluate/accuracy")) == list(curve(ended, "train/loss", "client")) == [1, 2, 3]
    assert written(ended, tmp_path, "weights.json") == pytest.approx(ON_FLOWER, rel=0, abs=1e-12)


def test_a_client_gets_its_configs_its_table_and_every_kind_of_record(network, cases, tmp_path):
    site = network[10000]
    (settings := tmp_path / "node-config.toml").write_text('partition-id = 7\nscans = {folder = "/srv"}')
    site.client.add_package(cases, read=[settings])
    site.upload("flower/rows", 'id,note\na,"x,y"\n')
    spec = job("cases", ["10000"], {"group": {"rate": 0.5}})
    spec["steps"]["read"] = {"uses": "reader", "roles": "client", "with": {"table": "flower/rows"}}
    spec["steps"]["train"]["inputs"] = {"data": "read.data"}
    try:
        ended = run(network, spec)
    finally:
        site.client.add_package(cases)
    site.ended(ended.job_id)
    seen = written(site.client.job(ended.job_id), tmp_path, "seen.json", "client")
    assert seen["node"].pop("data-path").endswith(".csv")
    assert seen == {
        "run": {"case": "records", "least": 3, "fails": -1, "group.rate": 0.5, "group.name": "a"},
        "node": {"party-id": "10000", "partition-id": 7, "num-partitions": 1, "scans.folder": "/srv"},
        "table": '"id","note"\n"a","x,y"\n',
        "count": 2,
        "telemetry": "0",
    }
    large, empty = (
        network[9999].cli("job", "files", ended.job_id, "train", tmp_path / "out", "-o", "json").json
    )
    assert (tmp_path / "out/deep/er/large.bin").samefile(large)
    assert (Path(large).read_bytes(), Path(empty).read_bytes()) == (bytes(range(256)) * 10_000, b"")


def test_a_failed_client_gives_an_error_reply_and_a_late_one_none(network, cases, tmp_path):
    ended = run(network, job("cases", ALL, {"case": "failures"}))
    unknown, good, raised, expired = written(ended, tmp_path, "replies.json")
    assert (unknown[0], good, raised[0], expired[0]) == (5, None, 2, 3)
    assert "ValueError" in raised[1]
    assert "party 10001 missed a time-out" in str(ended.warnings)
    assert "Ann Smith" not in str([raised, ended.warnings, ended.logs()])
    assert "Ann Smith" in str(network[10000].client.job(ended.job_id).logs())


def test_a_strategy_goes_on_without_a_failed_client_and_its_metrics_are_curves(network, cases):
    ended = run(network, job("cases", ALL[:2], {"case": "strategy", "least": 2}))
    assert (curve(ended, "train/loss"), curve(ended, "server/n")) == ({1: 0.25}, {0: 0, 1: 1})


@pytest.mark.parametrize("case", ["strategy", "older"])
def test_a_strategy_that_needs_more_clients_fails_the_step(network, cases, case):
    ended = network[9999].client.submit(job("cases", ["10000"], {"case": case})).wait(300)
    assert "waits for more clients than the 1 in this step" in ended.reason


def test_a_numpy_client_app_runs(network, cases):
    ended = run(network, job("cases", ALL, {"case": "older"}))
    assert curve(ended, "evaluate/loss") == {
        1: 1.5,
        2: 3.0,
    }  # The first client fails, and the others add 1 and 2.


@pytest.mark.parametrize(("fails", "mean"), [(-1, 1.0), (2, 0.5)])
def test_secure_aggregation_gives_the_mean_of_those_that_answer(network, cases, tmp_path, fails, mean):
    ended = run(network, job("cases", ALL, {"case": "secure", "fails": fails}))
    assert written(ended, tmp_path, "weights.json") == pytest.approx([mean, mean], abs=1e-3)


def test_a_table_under_its_owners_floor_is_not_trained_on(network, cases):
    network[9999].upload("flower/few", "id,x\na,1\n")
    spec = job("cases", ["9999"], server="10000")
    spec["steps"]["read"] = {"uses": "reader", "roles": "client", "with": {"table": "flower/few"}}
    spec["steps"]["train"]["inputs"] = {"data": "read.data"}
    ended = network[9999].client.submit(spec, min_rows=100).wait(300)
    assert (ended.status, "--min-rows" in ended.reason) == ("failed", True)


def test_under_a_quorum_an_absent_client_is_no_node(network, cases):
    network[10001].stop()
    try:
        spec = job("cases", ALL, {"case": "older", "least": 2})
        ended = run(network, spec | {"quorum": {"client": 2}, "quorum_wait": "1s"})
    finally:
        network.start()
    assert curve(ended, "evaluate/loss") == {1: 1.0, 2: 2.0}


def test_a_wrong_run_config_is_refused_at_submit(network, cases):
    with pytest.raises(Invalid) as refused:
        network[9999].client.submit(job("cases", ["9999"], {"leest": 1, "group": {"rate": "fast"}}))
    assert "no key 'leest'" in str(refused.value)
    assert "'group.rate' of the run config must be a number" in str(refused.value)


def test_an_app_for_another_version_of_flower_is_refused(network, tmp_path):
    with pytest.raises(Invalid) as refused:
        network[9999].client.add_package(app(tmp_path / "old", "old", "", needs="flwr==1.20.0"))
    assert "flwr>=1.42,<1.43" in str(refused.value)


def test_the_scikit_learn_app_learns(network, tmp_path):
    add_everywhere([network[9999], network[10000]], EXAMPLES / "flower_sklearn")
    ended = run(network, job("flower-sklearn", ALL[:2]))
    assert curve(ended, "evaluate/accuracy")[3] > 0.9
    assert np.load(ended.download_files("train", tmp_path, role="server")[-1])["coef"].any()


def test_the_pytorch_app_learns(network, tmp_path):
    if not any(list(Path(folder).glob("torch-2.13.0+cpu-*")) for folder in WHEELS):
        pytest.skip(
            "PIP_FIND_LINKS names no folder with PyTorch 2.13.0's CPU build, and the usual one is several GB"
        )
    project = shutil.copytree(EXAMPLES / "flower_torch", tmp_path / "app") / "pyproject.toml"
    project.write_text(project.read_text().replace("torch==2.13.0", "torch==2.13.0+cpu"))
    add_everywhere([network[9999], network[10000]], project.parent)
    ended = run(network, job("flower-torch", ALL[:2]))
    accuracy = curve(ended, "server/accuracy")
    assert accuracy[0] < 0.7 < 0.9 < accuracy[5]
    assert [file.name for file in ended.download_files("train", tmp_path, role="server")] == ["network.pt"]
