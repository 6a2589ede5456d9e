"""Broken links between parties, as `job submit` and `peer check` tell of them."""

import http.client
import time

import pytest

from fedsched.core.versions import PROTOCOL, RELEASE
from fedsched.trust import signatures
from fedsched.trust.identity import RELEASE_HEADER
from tests.support.links import check, stub
from tests.support.network import EVERYTHING, eventually, free_port
from tests.support.relay import Relay

JOB = {"parties": {"guest": ["9999"], "host": ["10000", "10001"]}, "steps": {"a": {"uses": "noop"}}}
PAGE = b"<html><body><h1>Bad Gateway</h1></body></html>"


def waiting_job(net):
    began = time.monotonic()
    job = net[9999].post("/jobs", job=JOB)
    assert time.monotonic() - began < 5
    assert job["status"] == "waiting"
    assert job["reason"].startswith("Party 10000 is unreachable")
    assert len(job["reason"]) < 250
    eventually(lambda: not net[9999].cores_used() and not net[10001].cores_used())
    return job


def refused(net):
    response = net[9999].request("POST", "/jobs", json={"job": JOB})
    assert response.status_code == 422, response.text
    job = net[9999].ended(net[9999].job("last")["job_id"])
    assert job["status"] == "failed"
    assert not any(task["started_at"] for task in job["tasks"])
    net.quiet()
    return response.text


def test_a_sound_link_checks_in_both_directions(net):
    links = net[9999].cli("peer", "check", "-o", "json").json
    assert [(link["party_id"], link["ok"], link["outbound"], link["inbound"]) for link in links] == [
        ("10000", True, True, True),
        ("10001", True, True, True),
    ]


def test_requests_share_a_connection(net):
    with Relay(net[10000].port) as relay:
        net.route(9999, 10000, relay.url)
        assert all(check(net[9999])["ok"] for _ in range(5))
        assert len(relay.streams) <= 2


def test_a_party_is_down(net):
    net[10000].stop()
    job = waiting_job(net)
    assert f"{net[10000].url} refused the connection" in job["reason"]
    printed = net[9999].cli("peer", "check", status=1).stderr
    assert f"From 9999 to 10000: {net[10000].url} refused the connection" in printed
    net[10000].start()
    assert net.agreed(job["job_id"])["status"] == "success"


@pytest.mark.heavy
def test_a_party_is_silent(net):
    with Relay() as silent:
        net.route(9999, 10000, silent.url)
        job = waiting_job(net)
        assert f"{silent.url} timed out" in job["reason"]
        assert f"{silent.url} timed out" in check(net[9999])["problem"]
        net.route(9999, 10000, net[10000].url)
    assert net.agreed(job["job_id"])["status"] == "success"


def test_the_wait_for_a_peer_runs_out(make_network):
    net = make_network(ids=("9999", "10000"), peer_timeout=1)
    net[9999].start()
    job = net[9999].ended(net[9999].submit({**JOB, "parties": {"guest": ["9999"], "host": ["10000"]}}))
    assert job["status"] == "failed"
    for part in ("Party 10000", f"{net[10000].url} refused", "peer_timeout"):
        assert part in job["reason"]


@pytest.mark.parametrize(("status", "body"), [(502, PAGE), (200, b"")], ids=["page", "empty"])
def test_a_proxy_answers(net, status, body):
    with stub(lambda *_: (status, {"content-type": "text/html"}, body)) as url:
        net.route(9999, 10000, url)
        job = waiting_job(net)
        for text in (job["reason"], check(net[9999])["problem"]):
            assert f"{url} answered with HTTP {status}" in text
            assert "did not come from a fedsched server" in text
            assert not any(word in text for word in ("<", "Bad Gateway", "JSON"))
        net.route(9999, 10000, net[10000].url)
    assert net.agreed(job["job_id"])["status"] == "success"


@pytest.mark.parametrize("problem", ["has no entry for", "rejects the key of"])
def test_the_link_works_one_way_only(net, problem):
    guest, host = net[9999], net[10000]
    try:
        if "entry" in problem:
            host.api("DELETE", "/peers/9999")
        else:
            host.post("/peers", cards=[{**guest.card, "public_key": net[10001].card["public_key"]}])
        for text in (guest.cli("peer", "check", "10000", status=1).stderr, refused(net)):
            assert "from 9999 to 10000" in text
            assert f"party 10000 {problem} party 9999" in text
            assert "Party 10000 must add the card of party 9999" in text
            assert not any(party.card["public_key"] in text for party in net)
    finally:
        host.post("/peers", cards=[guest.card])
        if "entry" in problem:
            host.post("/grants", peer="9999", **EVERYTHING)


def test_the_way_back_is_checked_too(net):
    net.route(10000, 9999, url := f"http://127.0.0.1:{free_port()}")
    link = check(net[9999])
    assert (link["ok"], link["outbound"], link["inbound"]) == (False, True, False)
    assert link["problem"] == f"From 10000 to 9999: {url} refused the connection."


def test_our_own_entry_is_wrong(net):
    net[9999].post("/peers", cards=[{**net[10000].card, "public_key": net[10001].card["public_key"]}])
    link = check(net[9999])
    assert "party 9999 rejects the key of party 10000" in link["problem"]
    assert link["remedy"].startswith("Party 9999 must add")
    net.route(9999, 10000, net[10001].url)
    assert "the server there is party 10001, not 10000" in check(net[9999])["problem"]


def test_another_protocol_is_refused(net):
    announced = {signatures.PROTOCOL: PROTOCOL + 1, RELEASE_HEADER: "9.0.0"}
    with stub(lambda *_: (400, announced, b"{}")) as url:
        net.route(9999, 10000, url)
        for text in (refused(net), check(net[9999])["problem"]):
            assert f"party 10000 speaks protocol {PROTOCOL + 1} (release 9.0.0)" in text
            assert f"party 9999 speaks protocol {PROTOCOL} (release {RELEASE})" in text


def test_another_patch_release_is_accepted(net):
    patched = {RELEASE_HEADER: f"{RELEASE.rpartition('.')[0]}.99"}

    def forward(path, headers, body):
        connection = http.client.HTTPConnection("127.0.0.1", net[10000].port, timeout=30)
        try:
            connection.request("POST", path, body, headers | patched)
            reply = connection.getresponse()
            return reply.status, {k.lower(): v for k, v in reply.getheaders()} | patched, reply.read()
        finally:
            connection.close()

    with stub(forward) as url:
        net.route(9999, 10000, url)
        assert check(net[9999])["ok"]
        assert net.agreed(net[9999].submit(JOB))["status"] == "success"
