"""A real engine, with the least that a server must do around it."""

import textwrap
import time
from collections import defaultdict
from concurrent.futures import Future
from functools import partial

import psutil

from fedsched.core.tasks import TaskKey
from fedsched.home import DataFolder
from fedsched.worker.engine import TaskInputs
from fedsched.worker.local.engine import LocalEngine
from fedsched.worker.mailbox import Mailbox
from fedsched.worker.on_ray.engine import RayEngine
from tests.worker.ray_cluster import assert_isolated

PATIENCE_S = 60


def until(condition):
    deadline = time.monotonic() + PATIENCE_S
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.01)
    return value


def alive(pids):
    def runs(pid):
        try:
            return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return [pid for pid in pids if runs(pid)]


class Rig:
    def __init__(self, root, grace_s=0.3, ray_address=None, **options):
        self.root = root
        self.data = DataFolder(root / "data")
        if ray_address:
            assert_isolated()
        make = partial(RayEngine, ray_address) if ray_address else LocalEngine
        self.engine = make(root / "components", grace_s, **options)
        self.outcomes = {}
        self.reports = defaultdict(list)

    def install(self, name, source):
        file = self.root / "components" / name
        file.parent.mkdir(parents=True, exist_ok=True)
        imports = "import os, signal, sys, time; from fedsched import StepError, TableName, component\n"
        file.write_text(imports + textwrap.dedent(source))

    def start(self, component, parameters=None, *, role="guest", step=None, parties=None, cores=1, **fields):
        parties = parties or {role: ["9999"]}
        key = TaskKey("job", step or f"step{len(self.outcomes)}", 0, role, parties[role][0])
        self.outcomes[key] = Future()
        data = self.data
        places = (data.outputs(key), data.log(key), data.mailbox(key), data.checkpoints(key))
        self.engine.start(
            TaskInputs(key, component, parameters or {}, parties, cores, "ann", *places, **fields), self
        )
        return key

    def outcome(self, key):
        return self.outcomes[key].result(PATIENCE_S)

    def run(self, *args, **options):
        return self.outcome(self.start(*args, **options))

    def log(self, key):
        return self.data.log(key).read_text() if self.data.log(key).exists() else ""

    def on_send(self, key, to, name, number, file):
        receiver = key._replace(role=to.role, party_id=to.party_id)
        Mailbox(self.data.mailbox(receiver)).move_in(key.seat, name, number, file)
        self.engine.wake(receiver)

    def on_progress(self, key, fraction, metrics):
        self.reports[key].append((fraction, metrics))

    def on_exit(self, key, outcome):
        self.outcomes[key].set_result(outcome)
