"""A real Ray cluster that can reach nothing, and that shares no folder with the parties.

Ray asks outside and cloud metadata addresses even with its usage statistics off. So whatever touches it runs
through `isolated`, in namespaces that have only loopback and that end with the command:

    python -m tests.worker.ray_cluster pytest tests/worker/test_local.py
"""

import os
import select
import shutil
import socket
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil

SWITCHES = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
}
CPUS = {"head": 2, "second": 4}
_MODULE = "tests.worker.ray_cluster"
_ROOT = Path(__file__).parents[2]
_FOLDER = "TESTS_RAY_FOLDER"
_STORE_BYTES = 400 << 20


def inside():
    return _FOLDER in os.environ


def assert_isolated():
    assert [name for _, name in socket.if_nameindex()] == ["lo"]
    assert {name: os.environ.get(name) for name in SWITCHES} == SWITCHES
    assert Path.home() == Path(os.environ[_FOLDER], "home")
    assert (Path.home() / "ray_bootstrap_config.yaml").read_text() == "{}"


def isolated(*arguments, **options):
    """Runs `python -m ARGUMENTS`."""
    namespaces = ["unshare", "--net", "--mount", "--pid", "--mount-proc", "--fork", "--kill-child"]
    with tempfile.TemporaryDirectory(prefix="ray", dir="/tmp") as folder:  # Short, for Ray's sockets.
        command = ["setpriv", "--pdeathsig", "KILL", *namespaces, sys.executable, "-m", _MODULE, "--first"]
        variables = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
        variables |= {**SWITCHES, _FOLDER: folder, "HOME": f"{folder}/home", "PYTHONPATH": str(_ROOT)}
        variables["RAY_AUTH_MODE"] = "token"  # The head makes one, in HOME.
        return subprocess.run([*command, *arguments], env=variables, cwd=_ROOT, check=False, **options)


def _cover(*folders):
    for folder in folders:
        subprocess.run(["mount", "-t", "tmpfs", "none", folder], check=True)


def _be_first_process(*arguments):
    assert os.getpid() == 1
    ip = shutil.which("ip", path=f"{os.environ['PATH']}:/usr/sbin")
    subprocess.run([ip, "link", "set", "lo", "up"], check=True)
    _cover(os.environ[_FOLDER], "/dev/shm")
    for name in ("home", "disk"):
        Path(os.environ[_FOLDER], name).mkdir()
    (Path.home() / "ray_bootstrap_config.yaml").write_text("{}")
    assert_isolated()
    command = subprocess.Popen([sys.executable, "-m", *arguments])
    while (ended := os.wait())[0] != command.pid:  # Orphans come here.
        pass
    return os.waitstatus_to_exitcode(ended[1])


class Cluster:
    """No node sees the folder `hidden`, and each has a temporary folder that no other process sees."""

    def __init__(self, hidden):
        assert_isolated()
        self._hidden = hidden
        self._nodes = {}
        self.address = ""
        self.address = self.start("head")
        self.start("second")

    def start(self, name, tries=3):
        command = ["unshare", "--mount", sys.executable, "-m", _MODULE, "--node", name, self.address]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        node = self._nodes[name] = subprocess.Popen(
            [*command, self._hidden], text=True, start_new_session=True, **pipes
        )
        assert select.select([node.stdout], [], [], 150)[0], f"the {name} node did not start"
        address = node.stdout.readline().strip()
        if not address and tries > 1:  # Ray gives a node 30 seconds, however busy the machine is.
            self.kill(name)
            return self.start(name, tries - 1)
        assert address.startswith("127.0.0.1:"), address
        return address

    def processes(self, name):
        node = psutil.Process(self._nodes[name].pid)
        return [node, *node.children(recursive=True)]

    def kill(self, name):
        """As a power cut would."""
        for process in self.processes(name):
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self._nodes.pop(name).communicate()

    def close(self):
        for name in list(self._nodes):
            self.kill(name)


def _be_node(name, address, hidden):
    assert_isolated()
    folder = Path(os.environ[_FOLDER])
    _cover(hidden, folder / "disk")
    (folder / "disk" / "node").write_text(name)
    os.environ |= {"TMPDIR": str(folder / "disk"), "RAY_enable_worker_prestart": "0"}
    os.environ |= {"RAY_worker_niceness": "0"}  # At Ray's 15, tests beside this one would starve its tasks.
    answer = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    import ray
    from ray._private.node import Node
    from ray._private.parameter import RayParams

    size = {"num_cpus": CPUS[name], "num_gpus": 0, "object_store_memory": _STORE_BYTES}
    if not address:
        quick = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 300}
        own = {"_node_name": name, "_temp_dir": str(folder / "ray"), "_system_config": quick}
        head = ray.init(address="local", include_dashboard=False, log_to_driver=False, **size, **own)
        address = head.address_info["gcs_address"]
    else:
        # As `ray.cluster_utils` adds a node. `ray start` joins a cluster only with the loopback switch off.
        ports = {"min_worker_port": 0, "max_worker_port": 0, "dashboard_agent_listen_port": 0}
        own = {"node_name": name, "node_ip_address": "127.0.0.2", "include_dashboard": False}
        parameters = RayParams(gcs_address=address, include_log_monitor=False, **size, **ports, **own)
        _node = Node(parameters, head=False)
    print(address, file=answer, flush=True)
    sys.stdin.read()


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["--first", *arguments]:
            sys.exit(_be_first_process(*arguments))
        case ["--node", *arguments]:
            _be_node(*arguments)
        case arguments:
            sys.exit(isolated(*arguments).returncode)
