"""Two real servers, and what they use."""

import re
import tempfile
from contextlib import closing, contextmanager
from pathlib import Path

import psutil

from tests.network import Network


@contextmanager
def two_parties():
    with (
        tempfile.TemporaryDirectory(prefix="fedsched-") as folder,
        closing(Network(Path(folder), ids=("9999", "10000"))) as network,
    ):
        yield network.start()


def run(party, job):
    ended = party.client.submit(job).wait(timeout=4 * 3600)
    assert ended.status == "success", ended.reason
    return ended.job_id


def cpu_s(network):
    """Of the servers and all below them, ended tasks included."""
    roots = [psutil.Process(party.process.pid) for party in network]
    return sum(sum(one.cpu_times()[:4]) for root in roots for one in (root, *root.children(recursive=True)))


class Growth:
    """How far a server's resident memory has risen at its highest. The kernel keeps the peak, so none is missed."""

    def __init__(self, party):
        master = psutil.Process(party.process.pid)
        self._folders = [Path(f"/proc/{one.pid}") for one in (master, *master.children())]
        for folder in self._folders:
            (folder / "clear_refs").write_text("5")  # Resets the peak.
        self._before_mb = self._peak_mb()

    def mb(self):
        return self._peak_mb() - self._before_mb

    def _peak_mb(self):
        statuses = [(folder / "status").read_text() for folder in self._folders]
        return sum(int(re.search(r"VmHWM:\s+(\d+)", status)[1]) for status in statuses) * 1024 / 1e6
