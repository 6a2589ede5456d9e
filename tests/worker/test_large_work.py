import psutil

from tests.support.network import TWO, alive, eventually
from tests.support.relay import Relay

LARGE = """
import hashlib, os, time
from pathlib import Path
import numpy as np
from fedsched import component

@component("large_message")
def large_message(ctx):
    if ctx.role == "guest":
        ctx.send("body", body := os.urandom(24_000_000), to="host")
        assert ctx.recv("digest", source="host") == {"10000": hashlib.sha256(body).digest()}
    else:
        ctx.send("digest", hashlib.sha256(ctx.recv("body", source="guest")["9999"]).digest(), to="guest")

@component("holder")
def holder(ctx, notes: str = "", megabytes: int = 1):
    def hold(array):
        if notes:
            Path(notes, f"{os.getpid()} {os.getppid()}").touch()
        time.sleep(600 if ctx_version == 0 else 0)
    ctx_version = ctx.version
    ctx.get(ctx.remote(hold, ctx.put(np.ones(megabytes * 125_000))))
"""


def test_a_large_message_resumes_after_a_connection_dropped_in_its_body(net):
    net.install("large_work", LARGE)
    with Relay(net[10000].port, drop_after=8_000_000) as relay:
        net.route(9999, 10000, relay.url)
        job = net[9999].run({"parties": TWO, "steps": {"talk": {"uses": "large_message"}}})
        sizes = [len(sent) for sent, _ in relay.streams]
    assert any(8_000_000 <= size < 8_100_000 for size in sizes)
    assert 24_000_000 < sum(sizes) < 31_000_000  # Less than with a new start.
    assert {task["version"] for task in job["tasks"]} == {0}


def test_a_steps_memory_limit_fails_the_job_and_spares_the_server(net):
    party = net[9999]
    party.install("large_work", LARGE)
    servers = [party.process.pid, psutil.Process(party.process.pid).children()[0].pid]
    step = {"uses": "holder", "with": {"megabytes": 200}, "memory": "100MB"}
    job = party.ended(party.submit({"parties": {"guest": [9999]}, "steps": {"hold": step}}))
    assert job["status"] == "failed"
    assert "more than its memory limit of 100MB; raise the step's `memory`" in job["reason"]
    assert all(map(alive, servers))

    job = {"parties": {"guest": [9999]}, "steps": {"hold": {**step, "memory": 100}}}
    assert "a size such as 500MB" in party.request("POST", "/jobs", json={"job": job}).text


def test_no_process_holds_an_object_after_the_server_is_killed(net, tmp_path):
    party = net[9999]
    party.install("large_work", LARGE)
    step = {"uses": "holder", "with": {"notes": str(tmp_path)}}
    party.submit({"parties": {"guest": [9999]}, "steps": {"hold": step}})
    holders = [int(pid) for pid in eventually(lambda: list(tmp_path.iterdir()))[0].name.split()]
    assert any("fedsched-object" in mapped.path for mapped in psutil.Process(holders[0]).memory_maps())
    party.kill()
    eventually(lambda: not any(map(alive, holders)))
