"""Tracks the cluster's live nodes for the driver, and copies files to and from them."""

import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import GetTimeoutError, RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from fedsched.core.versions import RELEASE
from fedsched.files import replacing
from fedsched.worker.on_ray import files
from fedsched.worker.on_ray.node_actor import NodeActor
from fedsched.worker.on_ray.pool import NodeSetup

CHECK_INTERVAL_S = 0.25
ANSWER_WAIT_S = 120.0
CLOSE_WAIT_S = 3.0

# Raises if the task has no more use for what is being waited for.
Check = Callable[[], None]


class ClusterError(Exception):
    """The cluster failed a task. The text is for this party's logs."""


class Node:
    """Calls one node's actor, and copies files to and from it."""

    def __init__(self, node_id: str, ip: str, grace_s: float) -> None:
        self.id = node_id
        self.ip = ip
        self.broken = False
        options = {"scheduling_strategy": NodeAffinitySchedulingStrategy(node_id, soft=False)}
        self.actor: Any = (
            ray.remote(NodeActor).options(num_cpus=0, max_concurrency=10_000, **options).remote(grace_s)
        )
        self._description = self.actor.describe.remote()
        self._syncing = threading.Lock()
        self._components: dict[str, files.Stamp] = {}

    def get(self, reference: Any, check: Check, wait_s: float = ANSWER_WAIT_S) -> Any:
        for _ in range(int(wait_s / CHECK_INTERVAL_S)):
            check()
            try:
                return ray.get(reference, timeout=CHECK_INTERVAL_S)
            except GetTimeoutError:
                continue
            except ray.exceptions.RayTaskError as error:
                raise ClusterError(f"Node {self.ip} failed: {error.cause!r}") from None
            except RayError as error:
                self.give_up()
                raise ClusterError(f"Node {self.ip} is gone, or cannot run fedsched: {error}") from None
        self.give_up()
        raise ClusterError(f"Node {self.ip} has not answered for {wait_s:g} s.")

    def give_up(self) -> None:
        """An actor that is only out of reach must not go on with tasks that count as lost."""
        self.broken = True
        with suppress(Exception):
            ray.kill(self.actor)

    def sync_components(self, components: Path, check: Check) -> NodeSetup:
        """Brings its copy of the components' folder up to date."""
        release, root, variables = self.get(self._description, check)
        if release != RELEASE:
            self.give_up()
            raise ClusterError(
                f"Node {self.ip} has fedsched {release}. Install {RELEASE} there, as on the server."
            )
        with self._syncing:
            wanted = files.stamps(components)
            if gone := [root / "components" / name for name in self._components.keys() - wanted.keys()]:
                self.get(self.actor.remove.remote(gone), check)
            for name, stamp in wanted.items():
                if self._components.get(name) != stamp:
                    with suppress(FileNotFoundError):
                        self.upload(components / name, root / "components" / name, check)
            self._components = wanted
        return NodeSetup(self.ip, root, variables)

    def upload(self, file: Path, there: Path, check: Check) -> None:
        with file.open("rb") as source:
            mode = file.stat().st_mode & 0o700 | 0o600
            while True:
                offset, chunk = source.tell(), source.read(files.CHUNK_BYTES)
                self.get(self.actor.write.remote(there, offset, chunk, mode), check)
                if len(chunk) < files.CHUNK_BYTES:
                    return

    def download(self, there: Path, file: Path, check: Check, *, once: bool, durable: bool) -> None:
        """The file appears whole. One that is replaced on the node meanwhile is read again."""
        with replacing(file, mkdir=True, durable=durable) as draft, draft.open("wb") as sink:
            first = None
            while True:
                chunk, stamp = self.get(self.actor.read.remote(there, sink.tell(), once), check)
                if sink.tell() and not once and stamp != first:
                    sink.truncate(sink.seek(0))
                    continue
                first = stamp
                sink.write(chunk)
                if len(chunk) < files.CHUNK_BYTES:
                    break


class Nodes:
    """Keeps one actor on each live node that a task has needed."""

    def __init__(self, grace_s: float) -> None:
        self.dead: frozenset[str] = frozenset()
        self.grace_s = grace_s
        self._lock = threading.Lock()
        self._nodes: dict[str, Node] = {}

    def refresh(self) -> int:
        """Gives the CPUs of the living nodes."""
        nodes = ray.nodes()
        self.dead = frozenset(node["NodeID"] for node in nodes if not node["Alive"])
        with self._lock:
            self._nodes = {name: node for name, node in self._nodes.items() if name not in self.dead}
        return sum(int(node["Resources"].get("CPU", 0)) for node in nodes if node["Alive"])

    def node(self, node_id: str) -> Node:
        with self._lock:
            if node_id not in self._nodes or self._nodes[node_id].broken:
                ips = {node["NodeID"]: node["NodeManagerAddress"] for node in ray.nodes()}
                self._nodes[node_id] = Node(node_id, ips[node_id], self.grace_s)
            return self._nodes[node_id]

    def close(self) -> None:
        if closings := [node.actor.close.remote() for node in list(self._nodes.values())]:
            ray.wait(closings, num_returns=len(closings), timeout=CLOSE_WAIT_S)
