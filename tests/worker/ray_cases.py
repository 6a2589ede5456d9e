"""What only a cluster can show. `test_ray.py` runs this file, since it must stay inside the namespaces."""

import json
import signal
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pytest

from fedsched.worker import checkpoint_file, codec
from fedsched.worker.on_ray.files import CHUNK_BYTES
from fedsched.worker.task.files import read_table, write_table
from tests.support.network import Network, Party, eventually, free_port
from tests.worker.ray_cluster import CPUS, assert_isolated
from tests.worker.rig import alive, until

assert_isolated()

ALL_CPUS = sum(CPUS.values())
NODE = "open(os.environ['TMPDIR'] + '/node').read()"

CARRY = """
    from _parts.maths import total
    @component("carry", inputs=["data"], outputs=["data"])
    def carry(ctx, server_folder: str):
        assert not os.path.exists(server_folder)
        table = ctx.input("data")
        ctx.send("big", table, "guest")
        ctx.output("data", ctx.recv("big", "guest")["9999"])
        ctx.checkpoint(2, table)
        ctx.save_model([total(table), ctx.model])
        print("x" * 5_000_000)
"""

SPREAD = f"""
    def nap():
        import _late
        began = time.monotonic()
        time.sleep(_late.SECONDS)
        return began, time.monotonic(), {NODE}

    @component("spread")
    def spread(ctx, nodes: int):
        naps = []
        while len({{node for *_, node in naps}}) < nodes or not naps:
            naps += ctx.get([ctx.remote(nap) for _ in range(3 * ctx.cores)])
        ctx.summary({{"at_once": max(sum(a <= at < b for a, b, _ in naps) for at, *_ in naps)}})

    def stay():
        open(os.environ["PIDS"], "w").write(str(os.getpid()))
        time.sleep(600)

    @component("stay")
    def stay_for_ever(ctx):
        ctx.get(ctx.remote(stay))
"""

SURVIVOR = f"""
    import os, time
    from fedsched import component

    @component("survivor")
    def survivor(ctx):
        if resumed := ctx.resume():
            print("resumed from", resumed[1], "on", {NODE})
        else:
            ctx.checkpoint(1, {NODE})
            print("began on", {NODE}, os.getpid())
            time.sleep(600)
"""


class TestEngine:
    def test_all_files_cross_in_chunks_with_no_folder_in_common(self, rig, tmp_path):
        rig.install("carry.py", CARRY)
        rig.install("_parts/maths.py", "total = lambda table: int(table['x'].to_numpy().sum())")
        table = pa.table({"x": np.arange(2 * CHUNK_BYTES // 8 + 1)})
        write_table(table, tmp_path / "table")
        codec.dump("trained", tmp_path / "model")
        files = {"inputs": {"data": {"read.data": tmp_path / "table"}}, "model": tmp_path / "model"}
        key = rig.start("carry", {"server_folder": str(rig.root)}, **files)
        assert rig.outcome(key).error is None, rig.log(key)[:3000]
        assert read_table(rig.data.outputs(key) / "data.arrow").equals(table)
        assert checkpoint_file.read(rig.data.checkpoints(key) / "2").equals(table)
        assert codec.load(rig.data.outputs(key) / "model.value") == [sum(range(len(table))), "trained"]
        assert rig.log(key) == "x" * 5_000_000 + "\n"

        disks = [
            Path(f"/proc/{node.pid}/root{node.environ()['TESTS_RAY_FOLDER']}/disk") for node in self.nodes
        ]
        assert [disk for disk in disks if list(disk.glob("*/components/carry.py"))]
        until(lambda: not [file for disk in disks for file in disk.glob("*/task*")])

    @pytest.fixture(autouse=True)
    def _nodes(self, cluster):
        self.nodes = [cluster.processes(name)[0] for name in CPUS]

    @pytest.mark.parametrize(("cores", "nodes"), [(1, 1), (ALL_CPUS, 2)])
    def test_calls_use_the_tasks_cores_on_any_node_and_no_more(self, rig, cores, nodes):
        rig.install("spread.py", SPREAD)
        rig.install("_late.py", "SECONDS = 0.3")
        key = rig.start("spread", {"nodes": nodes}, cores=cores)
        assert rig.outcome(key).error is None, rig.log(key)
        assert nodes <= rig.outcome(key).summary["at_once"] <= cores

    def test_a_full_cluster_holds_a_task_back_but_no_arbiter_and_stop_ends_calls(self, rig):
        rig.install("spread.py", SPREAD)
        pids = Path.home() / "pids"
        full = rig.start("stay", cores=ALL_CPUS, variables={"PIDS": str(pids)})
        worker = int(until(lambda: pids.exists() and pids.read_text()))
        waiting, withdrawn = rig.start("noop"), rig.start("noop")
        assert rig.run("noop", role="arbiter").error is None
        rig.engine.stop(withdrawn)
        assert rig.outcome(withdrawn).error == "it was stopped before it began"
        assert not rig.outcomes[waiting].done()
        rig.engine.stop(full)
        assert rig.outcome(full).error == "it was killed by SIGTERM"
        assert rig.outcome(waiting).error is None
        until(lambda: not alive([worker]))

    @pytest.mark.parametrize("victim", ["actor", "driver"])
    def test_a_task_is_lost_with_its_actor_or_driver_and_the_next_one_runs(self, rig, victim):
        rig.install("survivor.py", SURVIVOR)
        key = rig.start("survivor")
        task = psutil.Process(int(until(lambda: rig.log(key).endswith("\n") and rig.log(key)).split()[-1]))
        (driver,) = (p for p in psutil.Process().children() if "fedsched.worker.on_ray.driver" in p.cmdline())
        (task.parents()[2] if victim == "actor" else driver).send_signal(signal.SIGKILL)
        assert rig.outcome(key).lost
        until(lambda: not alive([task.pid]))
        assert rig.run("noop").error is None


def test_a_server_says_that_it_cannot_reach_its_cluster(tmp_path):
    party = Party(tmp_path, "9999", ray_address=(address := f"127.0.0.1:{free_port()}"))
    party.launch()
    assert party.process.wait(90) != 0
    assert f"The Ray cluster at {address} cannot be reached" in party.log
    assert "Traceback" not in party.log


@pytest.fixture(scope="module")
def net(tmp_path_factory, ray_address):
    """Party 9999 is on Ray. The others are local."""
    ids = ("9999", "9998", "10000", "10001")
    net = Network(tmp_path_factory.mktemp("net"), ids, at={"9999": {"ray_address": ray_address}})
    yield net.start()
    net.close()


def total_cores(party):
    return party.get("/status")["cores"]["total"]


def alone(uses, cores, **more):
    return {"parties": {"guest": [9999]}, "steps": {"work": {"uses": uses, "cores": cores, **more}}}


def log(party, job_id, version=0):
    file = party.home.root / "data" / "jobs" / job_id / f"work.guest.{version}.log"
    return file.read_text() if file.exists() else ""


@pytest.mark.timeout(300)
def test_the_demo_gives_the_same_auc_with_its_guest_on_ray(net, tmp_path):
    net["9999"].cli("demo", "--write", folder := tmp_path / "demo")
    for party, role in (("9999", "guest"), ("9998", "guest"), ("10000", "host")):
        for name in ("train", "held_out"):
            net[party].upload(f"demo/{name}", (folder / f"{role}_{name}.csv").read_bytes())
    job = json.loads((folder / "job.json").read_text())
    job["steps"]["train"]["with"]["key_length"] = 1024
    jobs = {
        guest: net[guest].client.submit({**job, "parties": {**job["parties"], "guest": [guest]}})
        for guest in ("9999", "9998")
    }
    aucs = {}
    for guest, submitted in jobs.items():
        ended = net[guest].ended(submitted.job_id, timeout=150)
        assert ended["status"] == "success", ended["reason"]
        aucs[guest] = {metric["name"]: metric["value"] for metric in submitted.metrics("evaluate")}[
            "test_auc"
        ]
    print(aucs)
    assert aucs["9999"] == aucs["9998"] > 0.95


def test_a_step_times_out(net):
    job = net["9999"].submit(alone("sleep", 1, timeout="1s", **{"with": {"seconds": 600}}))
    assert net["9999"].ended(job)["status"] == "timeout"


def test_a_killed_node_means_a_retry_and_capacity_follows_the_cluster(net, cluster):
    party = net["9999"]
    party.install("survivor", SURVIVOR)
    assert total_cores(party) == ALL_CPUS
    refused = party.request("POST", "/jobs", json={"job": alone("noop", ALL_CPUS + 1)})
    assert f"which has {ALL_CPUS} available" in refused.text

    jobs = [party.submit(alone("survivor", 2)) for _ in range(ALL_CPUS // 2)]
    eventually(lambda: all(log(party, job).endswith("\n") for job in jobs), 90)
    doomed = [job for job in jobs if "began on second" in log(party, job)]
    assert len(doomed) == CPUS["second"] // 2
    for job in set(jobs) - set(doomed):
        party.post(f"/jobs/{job}/stop")
    cluster.kill("second")
    for job in doomed:
        ended = party.ended(job, timeout=90)
        assert ended["status"] == "success", ended["reason"]
        assert log(party, job, ended["tasks"][-1]["version"]) == "resumed from second on head\n"

    eventually(lambda: total_cores(party) == CPUS["head"])
    large = party.submit(alone("noop", ALL_CPUS))
    for _ in range(10):  # More than may pass a job that waits only for its turn.
        party.run(alone("noop", 1))
    assert party.job(large)["status"] == "waiting"
    cluster.start("second")
    assert party.ended(large, timeout=90)["status"] == "success"
    assert total_cores(party) == ALL_CPUS
