"""Messages over links that are slow, or that keep breaking."""

import time
from contextlib import suppress

import pytest

from fedsched.core.protocol.pieces import Piece
from fedsched.core.tasks import Seat
from fedsched.worker.mailbox import Mailbox
from tests.support.network import chain
from tests.support.relay import Relay, shut_down
from tests.transport.test_outbound import BULK, OUTBOUND

EITHER_WAY = pytest.mark.parametrize("inbound_port", ["both", "sender", "receiver"])


class Poor(Relay):
    """Passes on `rate` bytes a second, and closes each connection that has carried `lasting` bytes one way."""

    def __init__(self, port, rate=float("inf"), lasting=float("inf")):
        self._rate, self._lasting = rate, lasting
        super().__init__(port)

    def _pump(self, source, target, record):
        with suppress(OSError):
            while len(record) < self._lasting and (chunk := source.recv(16384)):
                record += chunk
                time.sleep(len(chunk) / self._rate)
                target.sendall(chunk)
        shut_down(source)
        shut_down(target)


def send(make_network, inbound_port, size, **link):
    """Sends a message from 9999 to 10000, and returns how many bytes crossed the link."""
    caller, called = ("10000", "9999") if inbound_port == "sender" else ("9999", "10000")
    at = {} if inbound_port == "both" else {caller: OUTBOUND}
    net = make_network(ids=("9999", "10000"), at=at, request_timeout=1, peer_timeout=4)
    net.install("bulk", BULK)
    net[called].start()
    with Poor(net[called].port, **link) as relay:
        net[caller].start()
        net.route(caller, called, relay.url)
        if at:  # Ends the fetch that went the direct way.
            net[caller].stop()
            net[caller].start()
        job = net[9999].run(chain(uses="bulk", big={"with": {"size": size}}))
        assert {task["version"] for task in job["tasks"]} == {0}
        return sum(len(each) for stream in relay.streams for each in stream)


@pytest.mark.slow
@EITHER_WAY
def test_a_message_that_takes_longer_than_every_timeout_arrives(make_network, inbound_port):
    assert 3_000_000 < send(make_network, inbound_port, 3_000_000, rate=600_000) < 6_000_000


@pytest.mark.slow
@EITHER_WAY
def test_a_message_resumes_on_a_link_that_never_lasts_for_all_of_it(make_network, inbound_port):
    assert send(make_network, inbound_port, 6_000_000, lasting=1_500_000) > 6_000_000


def test_pieces_may_repeat_overlap_and_come_early(tmp_path):
    mailbox, place = Mailbox(tmp_path), (Seat("guest", "9999"), "rows", 0)

    def store(offset, content, transfer="a" * 16):
        return mailbox.store_piece(*place, Piece(transfer=transfer, offset=offset, size=8), content)

    assert [store(0, b""), store(0, b"012"), store(0, b"01"), store(5, b"567"), store(1, b"1234")] == [
        0,
        3,
        3,
        3,
        5,
    ]
    assert store(0, b"x", transfer="b" * 16) == 1
    assert not mailbox.path(*place).exists()
    assert store(5, b"567 and more") == 8
    assert mailbox.path(*place).read_bytes() == b"01234567"
    mailbox.path(*place).unlink()
    assert store(0, b"") == 8
