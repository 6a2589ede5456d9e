"""Asking several parties at once, or in turn."""

import threading
from contextlib import closing

import pytest

from fedsched import server
from fedsched.core.protocol import commands
from fedsched.core.protocol.answers import Summary
from fedsched.core.protocol.encoding import Code, done
from fedsched.home import Home
from fedsched.scheduler.federated import FederatedScheduler
from fedsched.server.wiring import open_store
from fedsched.settings import load_settings
from fedsched.transport.interface import LinkError


class Partners:
    """A network on which each request waits until `together` of them are under way. Party c is down."""

    def __init__(self, together):
        self.barrier, self.calls = threading.Barrier(together), []

    def send(self, peer, requests, timeout_s=None):
        self.calls.append((peer, threading.current_thread()))
        self.barrier.wait(30)
        if peer == "c":
            raise LinkError("it refused the connection", "Start it.")
        return [done() for _ in requests]


@pytest.mark.parametrize(("fan_out", "together"), [("parallel", 3), ("serial", 1)])
def test_the_setting_says_how_many_partners_are_asked_at_once(tmp_path, fan_out, together):
    server.init(home := Home(tmp_path), "a", "http://127.0.0.1:1", fan_out=fan_out)
    store, partners = open_store(home, load_settings(home)), Partners(together)
    asked = [(p, commands.GetSpans(job_id="j", role="host", party_id=p, run=0, digest="")) for p in "bcd"]
    with closing(store.db):
        answers = FederatedScheduler(store, partners).ask(asked)
    assert len({thread for _, thread in partners.calls}) == together
    assert answers.summary is Summary.PARTIAL
    codes = {party: reply.retcode for party, (reply,) in answers.replies.items()}
    assert codes == {"b": Code.DONE, "c": Code.UNREACHABLE, "d": Code.DONE}
