"""Measures NVIDIA FLARE and Flower, each with three clients whose tasks do nothing."""

import json
import tempfile
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal

from benchmarks.peers import environment, isolation
from benchmarks.peers.errors import PeerError

__all__ = ["Counts", "PeerError", "PeerFigures", "measure", "run_on_flower"]


@dataclass(frozen=True)
class Counts:
    rounds: int
    burst: int
    jobs: int = 3
    idle_s: float = 10


# FLARE runs four jobs at once by default, so its burst is two full waves. A SuperNode runs one task at a time.
PEERS = {
    "flare": ("FLARE", "nvflare", "2.9.0", Counts(rounds=5, burst=8)),
    "flower": ("Flower", "flwr", "1.42.0", Counts(rounds=3, burst=4)),
}


@dataclass(frozen=True)
class PeerFigures:
    label: str
    one_step_s: float
    step_s: float
    jobs_per_s: float
    burst: int
    idle_mb: float
    idle_core_percent: float


def measure(name: Literal["flare", "flower"], tuned: bool, counts: Counts | None = None) -> PeerFigures:
    """Installs the peer if need be. `tuned` turns its polling down and its limit on running jobs up."""
    title, package, version, usual = PEERS[name]
    label = f"{title} {version}"
    isolation.check()
    python = environment.python_with(package, version)
    plan = json.dumps({"name": name, "tuned": tuned, **asdict(counts or usual)})
    with tempfile.TemporaryDirectory(prefix="fedsched-peer-") as folder:
        home = Path(folder)
        if isolation.run(python, "benchmarks.peers.trial", plan, home=home) != 0:
            raise PeerError(f"{label} could not be measured. Its logs end as follows.\n{_log_ends(home)}")
        return PeerFigures(label, **json.loads((home / "figures.json").read_text()))


def run_on_flower(app: Path, files: list[str]) -> dict[str, bytes]:
    """Runs an app on Flower's runtime with three clients, and gives these files that its ServerApp wrote."""
    isolation.check()
    python = environment.python_with(*PEERS["flower"][1:3])
    with tempfile.TemporaryDirectory(prefix="fedsched-peer-") as folder:
        home = Path(folder)
        if isolation.run(python, "benchmarks.peers.flower_run", str(app.resolve()), home=home) != 0:
            raise PeerError(f"Flower could not run {app}. Its logs end as follows.\n{_log_ends(home)}")
        return {name: (home / name).read_bytes() for name in files}


def _log_ends(home: Path) -> str:
    lines = []
    for log in sorted(home.glob("*.log")):
        lines += [f"\n{log.name}:", *log.read_text(errors="replace").splitlines()[-20:]]
    return "\n".join(lines)
