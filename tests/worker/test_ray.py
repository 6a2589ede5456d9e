"""Runs the engine's tests again on a two-node Ray cluster, and then those of `ray_cases.py`."""

import importlib.util
import re
import subprocess
import sys
from pathlib import Path

import pytest

from fedsched import server
from fedsched.home import Home
from tests.support.namespaces import Namespace
from tests.support.network import environment, free_port
from tests.worker import ray_cluster

FILES = (
    "ray_cases.py",
    "test_pool.py",
    "test_process_trees.py",
    "test_local.py",
    "test_local_pool.py::test_thread_pools_follow_the_cores",
    "test_local_pool.py::test_a_task_over_its_memory_limit_fails[task]",
)


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_the_engine_suite_passes_on_a_ray_cluster():
    if importlib.util.find_spec("ray") is None:
        pytest.skip("Ray is not installed (pip install '.[ray]')")
    with Namespace():  # It skips the test without root.
        pass
    files = [f"{Path(__file__).parent}/{name}" for name in FILES]
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    done = ray_cluster.isolated("pytest", "-q", "--maxfail=3", "-p", "no:cacheprovider", *files, **output)
    print(done.stdout)
    assert done.returncode == 0
    assert re.search(r"^\d+ passed(, \d+ warnings?)? in ", done.stdout, re.MULTILINE)


def test_a_server_without_ray_says_how_to_get_it(tmp_path):
    server.init(
        Home(tmp_path), "9999", f"http://127.0.0.1:{free_port()}", ray_address=f"127.0.0.1:{free_port()}"
    )
    code = "import sys; sys.modules['ray'] = None; from fedsched.cli import main; main()"
    command = [sys.executable, "-c", code, "serve", "--home", tmp_path]
    done = subprocess.run(command, env=environment(), capture_output=True, text=True, timeout=90, check=False)
    assert done.returncode != 0
    assert "pip install '.[ray]'" in done.stderr
    assert "Traceback" not in done.stderr


@pytest.mark.slow
def test_the_manuals_ray_start_works():
    if importlib.util.find_spec("ray") is None:
        pytest.skip("Ray is not installed (pip install '.[ray]')")
    with Namespace():  # It skips the test without root.
        pass
    case = Path(__file__).with_name("ray_start_case.py")
    assert ray_cluster.isolated("pytest", "-q", "-p", "no:cacheprovider", str(case)).returncode == 0
