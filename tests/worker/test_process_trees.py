import json
import os
import signal
import subprocess
import sys

import psutil
import pytest

from tests.conftest import ROOT
from tests.worker.family import start_family
from tests.worker.rig import alive, until


@pytest.mark.parametrize(("stubborn", "name"), [(True, "SIGKILL"), (False, "SIGTERM")])
def test_stop_ends_one_whole_tree(rig, stubborn, name):
    other, others, _ = start_family(rig)
    key, pids, _ = start_family(rig, stubborn=stubborn)
    assert alive(pids) == pids
    rig.engine.stop(key)
    assert rig.outcome(key).error == f"it was killed by {name}"
    assert alive(pids + others) == others
    rig.engine.stop(key)
    rig.engine.stop(other)
    assert rig.outcome(other).error


@pytest.mark.parametrize("then", ["pass", "os._exit(0)", "os.kill(os.getpid(), 9)"])
def test_no_descendant_outlives_its_task(rig, then):
    key, pids, _ = start_family(rig, then=then)
    assert (rig.outcome(key).error is None) == (then == "pass")
    assert not alive(pids)


def test_a_stubborn_tree_has_its_grace_and_delays_no_other(own_rig):
    rig = own_rig(grace_s=600)
    slow, slow_pids, _ = start_family(rig, then="signal.signal(15, signal.SIG_DFL); time.sleep(120)")
    quick, quick_pids, fork_server = start_family(rig, stubborn=False)
    rig.engine.stop(slow)
    until(lambda: not alive(slow_pids[2:]))
    rig.engine.stop(quick)
    assert rig.outcome(quick).error == "it was killed by SIGTERM"
    assert alive(slow_pids + quick_pids) == slow_pids[:2]
    assert not rig.outcomes[slow].done()

    rig.engine.close()
    assert rig.outcomes[slow].result(0).lost
    assert not alive([*slow_pids, fork_server])
    assert rig.run("noop").lost


def test_a_task_can_be_stopped_while_the_engine_warms_up(own_rig):
    rig = own_rig()
    rig.engine.stop(key := rig.start("sleep", {"seconds": 600}))
    assert rig.outcome(key).error == "it was stopped before it began"


@pytest.mark.parametrize("victim", ["fork server", "supervisor"])
def test_tasks_are_lost_with_the_warm_process_and_it_comes_back(rig, victim):
    key, pids, fork_server = start_family(rig)
    os.kill(fork_server if victim == "fork server" else psutil.Process(fork_server).ppid(), signal.SIGKILL)
    assert rig.outcome(key).lost
    assert not alive([*pids, fork_server])
    assert rig.run("noop").error is None


def test_everything_dies_with_the_server(tmp_path, ray_address):
    code = f"""
import pathlib, sys
from tests.worker.family import start_family
from tests.worker.rig import Rig
print(start_family(Rig(pathlib.Path({str(tmp_path)!r}), grace_s=600, ray_address={ray_address!r}))[1], flush=True)
sys.stdin.read()
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code], cwd=ROOT, **pipes) as server:
        family = json.loads(server.stdout.readline())
        pids = [process.pid for process in psutil.Process(server.pid).children(recursive=True)]
        assert alive(family) == family
        server.kill()
    until(lambda: not alive(pids + family))
