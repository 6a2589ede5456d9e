"""What a node does on which thread, and under which lock. It runs in the tests' process, to be looked into."""

import errno
import shutil
import threading
from contextlib import closing
from pathlib import Path

import pytest

from fedsched.api.app import create_app
from fedsched.scheduler import daemon
from fedsched.server.wiring import wire_node
from fedsched.settings import load_settings
from tests.support.network import Network, chain, eventually


@pytest.fixture(scope="module")
def inside(tmp_path_factory):
    """Party 9999's services, and a function that calls its API. Its peer 10000 is down."""
    party = Network(tmp_path_factory.mktemp("inside"), ["9999", "10000"])[9999]
    (party.home.root / "data").mkdir(exist_ok=True)
    node = wire_node(party.home, load_settings(party.home))
    client = create_app(node).test_client()

    def api(method, path, **options):
        headers = {"Authorization": f"Bearer {party.token}"}
        reply = client.open(f"/api/v1{path}", method=method, headers=headers, **options)
        assert reply.status_code < 300, reply.text
        return reply.json

    node.daemon.start()
    with closing(node.daemon):
        yield node.services, api


def test_the_thread_of_a_removed_peer_ends(inside, monkeypatch):
    _, api = inside
    monkeypatch.setattr(daemon, "IDLE_THREAD_S", 0.05)

    def delivers():
        return any(thread.name == "outbox-10000" for thread in threading.enumerate())

    job_id = api("POST", "/jobs", json={"job": chain(uses="noop", a={})})["job_id"]
    eventually(delivers)
    api("POST", f"/jobs/{job_id}/stop", json={})
    api("DELETE", "/peers/10000")
    eventually(lambda: not delivers(), 15)


def test_files_are_copied_and_deleted_outside_the_write_lock(inside, monkeypatch):
    services, api = inside
    api("PUT", "/tables/t/people", data=b"id,x\na,1\n")
    seen = set()

    def watch(name):
        act = getattr(shutil, name)

        def watched(*arguments, **options):
            lock = services.store.db._write_lock
            if free := lock.acquire(timeout=10):
                lock.release()
            seen.add((name, free))
            return act(*arguments, **options)

        monkeypatch.setattr(shutil, name, watched)

    def no_links(*_):
        raise OSError(errno.EPERM, "This file system has no hard links")

    for name in ("copyfile", "copyfileobj", "rmtree"):
        watch(name)
    monkeypatch.setattr(Path, "hardlink_to", no_links)
    job = chain({"guest": [9999]}, read={"uses": "reader", "with": {"table": "t/people"}})
    job_id = api("POST", "/jobs", json={"job": job})["job_id"]
    assert api("GET", f"/jobs/{job_id}?until_ended=true&wait=60")["status"] == "success"
    api("DELETE", f"/jobs/{job_id}")
    assert seen == {("copyfileobj", True), ("rmtree", True)}
