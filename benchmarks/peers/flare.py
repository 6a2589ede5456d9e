"""NVIDIA FLARE in POC mode, driven through the FLARE API. It has no telemetry."""

import json
import os
import shutil
import subprocess
from pathlib import Path

from nvflare.fuel.flare_api.flare_api import new_secure_session

from benchmarks.peers.errors import PeerError
from benchmarks.peers.processes import CLIENTS, PATIENCE_S, Processes

PORT = 8002
SERVER = "localhost"  # Under any other name, it listens on every address.
SITES = tuple(f"site-{number + 1}" for number in range(CLIENTS))
ADMIN = "admin@example.com"
TUNED_POLL_S = 0.01
TUNED_MAX_JOBS = 100


class Federation:
    idle_processes = 1

    def __init__(self, processes: Processes, tuned: bool) -> None:
        self._tuned = tuned
        kits = _prepare()
        if tuned:
            _tune_server(kits / SERVER / "local" / "resources.json")

        def start(site: str):
            # What `nvflare poc start` runs, less the shell loop that restarts a site.
            return processes.start(site, kits / site / "startup" / "sub_start.sh", "--once")

        start(SERVER)
        processes.wait_for_port(PORT)
        self.clients = [start(site) for site in SITES]
        self._session = new_secure_session(ADMIN, str(kits / ADMIN), timeout=PATIENCE_S)
        processes.wait_until(
            "the clients had joined", lambda: len(self._session.get_system_info().client_info) == CLIENTS
        )

    def package(self, rounds: int) -> Path:
        controller = {"id": "rounds", "path": "flare_job.Rounds", "args": {"rounds": rounds}}
        server = {"format_version": 2, "workflows": [controller]}
        executor = {"tasks": ["nothing"], "executor": {"path": "flare_job.Nothing"}}
        client = {"format_version": 2, "executors": [executor]}
        if self._tuned:
            controller["args"]["task_check_period"] = TUNED_POLL_S
            server["server"] = {"task_request_interval": TUNED_POLL_S}
            client["default_task_fetch_interval"] = TUNED_POLL_S
        files = {
            "meta.json": {"name": "nothing", "min_clients": CLIENTS, "deploy_map": {"app": ["@ALL"]}},
            "app/config/config_fed_server.json": server,
            "app/config/config_fed_client.json": client,
        }
        folder = Path.home() / f"job-{rounds}"
        for part in ("config", "custom"):
            (folder / "app" / part).mkdir(parents=True)
        for name, content in files.items():
            (folder / name).write_text(json.dumps(content))
        shutil.copy(Path(__file__).with_name("flare_job.py"), folder / "app" / "custom")
        return folder

    def submit(self, package: Path) -> str:
        return self._session.submit_job(str(package))

    def succeeded(self, job: str) -> bool:
        status = self._session.get_job_meta(job)["status"]
        if status.startswith("FINISHED") and status != "FINISHED:COMPLETED":
            raise PeerError(f"Job {job} ended as {status}.")
        return status == "FINISHED:COMPLETED"


def _prepare() -> Path:
    """The default POC project but for its names. Returns the folder of the startup kits."""
    participants = [
        {"name": SERVER, "type": "server", "fed_learn_port": PORT},
        {"name": ADMIN, "type": "admin", "role": "project_admin"},
        *({"name": site, "type": "client"} for site in SITES),
    ]
    builders = [
        "workspace.WorkspaceBuilder",
        "static_file.StaticFileBuilder",
        "cert.CertBuilder",
        "signature.SignatureBuilder",
    ]
    project = {
        "api_version": 3,
        "name": "bench",
        "description": "Tasks that do nothing",
        "participants": [{**one, "org": "bench"} for one in participants],
        "builders": [{"path": f"nvflare.lighter.impl.{one}"} for one in builders],
    }
    project["builders"][1]["args"] = {"config_folder": "config"}
    file, workspace = Path.home() / "project.yml", Path.home() / "poc"
    file.write_text(json.dumps(project))
    variables = {**os.environ, "NVFLARE_POC_WORKSPACE": str(workspace)}
    subprocess.run(["nvflare", "poc", "prepare", "-i", file], cwd=Path.home(), env=variables, check=True)
    return workspace / "bench" / "prod_00"


def _tune_server(file: Path) -> None:
    resources = json.loads(file.read_text())
    resources["servers"][0]["check_engine_frequency"] = TUNED_POLL_S
    [scheduler] = [one for one in resources["components"] if one["id"] == "job_scheduler"]
    scheduler["args"]["max_jobs"] = TUNED_MAX_JOBS
    file.write_text(json.dumps(resources))
