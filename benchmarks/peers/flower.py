"""Flower's deployment runtime, driven through the Control API as `flwr run` and `flwr list` drive it."""

import hashlib
import os
import shutil
from pathlib import Path

from flwr.cli.build import build_fab_from_disk
from flwr.cli.typing import SuperLinkConnection
from flwr.cli.utils import init_http_client_from_connection
from flwr.proto.control_pb2 import ListNodesRequest, ListRunsRequest, StartRunRequest
from flwr.proto.fab_pb2 import Fab

from benchmarks.peers.errors import PeerError
from benchmarks.peers.processes import CLIENTS, Processes

PORT = 8000
# 0.01 is allowed, but at 0.05 an idle client already takes a tenth of a core, and the tasks are short of CPU.
TUNED_POLL_S = 0.1
PROJECT = """
[project]
name = "nothing"
version = "1.0.0"
dependencies = []

[tool.flwr.app]
publisher = "fedsched"
components = {{ serverapp = "flower_app:server", clientapp = "flower_app:client" }}
config = {{ rounds = {rounds}, pull-interval = {pull_interval_s} }}
"""


class Federation:
    idle_processes = 2  # The SuperNode and its SuperExec.

    def __init__(self, processes: Processes, tuned: bool) -> None:
        self._tuned = tuned
        if tuned:
            os.environ["FLWR_SUPEREXEC_TASK_POLL_INTERVAL"] = str(TUNED_POLL_S)

        def start(name: str, program: str, port: int, *options: str):
            return processes.start(
                name, program, "--insecure", "--host=127.0.0.1", f"--port={port}", *options
            )

        start("superlink", "flower-superlink", PORT)
        processes.wait_for_port(PORT)
        address = f"127.0.0.1:{PORT}"
        self.clients = [
            start(
                f"supernode-{number}",
                "flower-supernode",
                PORT + number,
                f"--superlink={address}",
                f"--node-config=partition-id={number - 1} num-partitions={CLIENTS}",
            )
            for number in range(1, CLIENTS + 1)
        ]
        self._control = init_http_client_from_connection(SuperLinkConnection("bench", address, insecure=True))
        processes.wait_until("the clients had joined", lambda: self._online() == CLIENTS)

    def _online(self) -> int:
        return sum(node.status == "online" for node in self._control.ListNodes(ListNodesRequest()).nodes_info)

    def package(self, rounds: int) -> Fab:
        folder = Path.home() / f"app-{rounds}"
        folder.mkdir()
        project = PROJECT.format(rounds=rounds, pull_interval_s=TUNED_POLL_S if self._tuned else 0)
        (folder / "pyproject.toml").write_text(project)
        shutil.copy(Path(__file__).with_name("flower_app.py"), folder)
        return self.build(folder)

    def build(self, folder: Path) -> Fab:
        content = build_fab_from_disk(folder)
        return Fab(hash_str=hashlib.sha256(content).hexdigest(), content=content)

    def submit(self, package: Fab) -> int:
        return self._control.StartRun(StartRunRequest(fab=package)).run_id

    def succeeded(self, job: int) -> bool:
        status = self._control.ListRuns(ListRunsRequest(run_id=job)).run_dict[job].status
        if status.status == "finished" and status.sub_status != "completed":
            raise PeerError(f"Run {job} ended as {status.sub_status}: {status.details}")
        return status.status == "finished"
