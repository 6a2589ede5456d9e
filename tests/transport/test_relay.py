"""Parties that reach each other through a third."""

import base64
import json
import re
import socket
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack, closing, suppress

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from fedsched.transport import relay
from fedsched.transport.outbound_only import read_answer
from fedsched.transport.relay import RelayBusy, RelayLimits
from fedsched.trust import sealing, signatures
from tests.support.links import check
from tests.support.network import Network, chain, running
from tests.support.packages import needs_sandbox, package
from tests.support.relay import Relay as Tap
from tests.support.signing import identity_of, signed_as

OUTBOUND = {"outbound_only": True, "url": ""}
WARDS = {"guest": ["east"], "host": ["west"]}
ECHO = """
from fedsched import component

@component("whispering")
def whispering(ctx, word: str, times: int):
    other = "host" if ctx.role == "guest" else "guest"
    for name, count in (("brief_note", 1), ("long_letter", times)):
        ctx.send(name, word.encode() * count, to=other)
        assert list(ctx.recv(name, source=other).values()) == [word.encode() * count]
"""


@pytest.fixture(scope="module")
def _cohort(tmp_path_factory):
    ids, at = ("east", "west", "hub", "spare"), {"east": OUTBOUND, "west": OUTBOUND}
    with closing(Network(tmp_path_factory.mktemp("relay"), ids, at)) as net:
        net.install("whispering", ECHO)
        yield net


@pytest.fixture
def cohort(_cohort):
    """East and west have no inbound port. All are in one group, and nobody relays yet."""
    for party in _cohort.start():
        party.client.add_group("cohort", [each.card for each in _cohort])
    yield _cohort
    _cohort.reset()
    for party in _cohort:
        party.client.remove_group("cohort")


def readable(content):
    """The bytes, and whatever stands in them in base64, at any depth."""
    yield content
    for run in re.findall(rb'"([A-Za-z0-9+/]{16,}={0,2})"', content):
        with suppress(ValueError):
            yield from readable(base64.b64decode(run))


@pytest.mark.slow
def test_a_relay_sees_nothing_of_a_job(cohort):
    east, hub = cohort["east"], cohort["hub"]
    hub.client.grant("@cohort", relay=True)

    def found(parties):
        """Every connection of the hub comes from east or west, and passes the tap."""
        job = chain(parties, "whispering", secret_step={"with": {"word": "pomegranate", "times": 300_000}})
        job_id = east.run({**job, "name": "secret_study"})["job_id"]
        cohort.agreed(job_id)
        words = [job_id, "secret_study", "secret_step", "whispering", "pomegranate", "brief_note"]
        words += ["long_letter", "/party/batch", "guest"]
        seen = [bytes(stream) for pair in tap.streams for stream in pair]
        assert sum(map(len, seen)) > 2 * 3_300_000
        seen += [file.read_bytes() for file in hub.home.root.rglob("*") if kept_by_the_server(file)]
        plain = [part for content in seen for part in readable(content)]
        return {word: any(word.encode() in part for part in plain) for word in words}

    def kept_by_the_server(file):
        return file.is_file() and not file.is_relative_to(hub.home.components)

    with Tap(hub.port) as tap:
        for ward in ("east", "west"):
            cohort.route(ward, "hub", tap.url)
        hub.stop()  # Ends the fetches that were open before the tap.
        hub.start()
        assert not any((relayed := found(WARDS)).values()), relayed
        # The search does find all of it in a job that is not sealed from the hub.
        assert all((own := found({"guest": ["east"], "host": ["hub"]})).values()), own


@pytest.mark.slow
def test_a_party_relays_only_between_peers_that_it_has_agreed_to(cohort):
    east, hub = cohort["east"], cohort["hub"]
    passed = east.cli("peer", "check")
    assert "no member of their group relays" in passed.stderr
    assert "--relay" in east.cli("peer", "check", "west", status=1).stderr
    assert "no member of their group" in east.request("POST", "/jobs", json={"job": chain(WARDS, a={})}).text

    for ward, works in (("east", False), ("west", True)):
        grant = hub.cli("grant", "add", ward, "--relay", "-o", "json").json
        assert check(east, "west")["ok"] == works
    assert check(east, "west")["via"] == "hub"
    hub.client.remove_grant(grant["id"])
    assert not check(east, "west")["ok"]
    for grant in hub.client.grants():
        if grant["relay"]:
            hub.client.remove_grant(grant["id"])


@pytest.mark.slow
def test_a_job_goes_on_through_another_relay_and_with_new_keys(cohort, tmp_path):
    east, west = cohort["east"], cohort["west"]
    for party in ("hub", "spare"):
        cohort[party].client.grant("@cohort", relay=True)
    job_id = east.submit(chain(WARDS, "listener", talk={"with": {"gate": str(tmp_path / "gate")}}))
    east.until(job_id, running("talk"))
    for party in (west, east):
        assert party.client.rotate_key()["pending"] == []
        party.card = party.client.card()
    first = check(east, "west")["via"]
    cohort[first].kill()
    (tmp_path / "gate").touch()
    assert east.ended(job_id)["status"] == "success"
    assert {first, check(east, "west")["via"]} == {"hub", "spare"}


@pytest.mark.slow
@needs_sandbox
def test_an_offer_to_a_group_reaches_its_other_members(cohort, tmp_path):
    cohort["hub"].client.grant("@cohort", relay=True)
    folder = package(tmp_path / "p", '@component("idle")\ndef idle(ctx): pass\n')
    sent = cohort["east"].cli("component", "offer", folder, "--to", "@cohort", "hub", "-o", "json").json
    assert sent["to"] == ["hub", "spare", "west"]
    assert [offer["digest"] for offer in cohort["west"].client.offers()] == [sent["digest"]]


@pytest.mark.slow
def test_via_reaches_a_peer_whose_address_is_of_no_use(cohort, tmp_path):
    east, hub, spare = cohort["east"], cohort["hub"], cohort["spare"]
    (card := tmp_path / "card.json").write_text(json.dumps({**spare.card, "url": "http://127.0.0.1:1"}))
    for wrong in ("west", "nobody"):
        assert "no direct link" in east.cli("peer", "add", card, "--via", wrong, status=1).stderr
    east.cli("peer", "add", card, "--via", "hub")
    spare.client.add_peers([east.card], via="hub")
    assert "party hub does not relay" in check(east, "spare")["problem"]
    east.cli("peer", "check", status=1)
    hub.client.grant("@cohort", relay=True)
    east.run(
        chain({"guest": ["east"], "host": ["spare"]}, "whispering", a={"with": {"word": "a", "times": 9}})
    )
    hub.kill()
    assert "its relay, party hub, is unreachable" in check(east, "spare")["problem"]


@pytest.mark.slow
def test_a_relay_can_neither_alter_nor_repeat_nor_forge_a_request(cohort):
    east, hub, spare = cohort["east"], cohort["hub"], cohort["spare"]
    key = bytes.fromhex(signed_as(east, spare, relay.KEY_PATH, {}).json()["data"]["key"])

    def request(signer, path="/party/ping"):
        headers, _ = identity_of(signer).sign_request("spare", path, "", signatures.digest_of_body(b"{}"))
        return json.dumps({"path": path, "query": "", "headers": headers}).encode() + b"\n{}"

    def deliver(body, form="sealed"):
        query = f"party=east&form={form}"
        headers, _ = identity_of(hub).sign_request(
            "spare", relay.RELAYED_PATH, query, signatures.digest_of_body(body)
        )
        return hub.http.post(f"{spare.url}{relay.RELAYED_PATH}?{query}", data=body, headers=headers)

    def status(sealed, reply_key):
        answer = base64.b64decode(deliver(sealed).json()["data"]["answer"])
        return read_answer(sealing.open_reply(answer, reply_key)).status

    sealed, reply_key = sealing.seal_request(request(east), key, "east", "spare")
    assert "cannot open" in deliver(sealed[:-1] + bytes([sealed[-1] ^ 1])).json()["data"]["problem"]
    assert [status(sealed, reply_key) for _ in range(2)] == [200, 401]
    assert status(*sealing.seal_request(request(hub), key, "east", "spare")) == 401
    assert deliver(request(east), "plain").status_code == 403
    onward, _ = sealing.seal_request(request(east, relay.RELAY_PATH), key, "east", "spare")
    assert deliver(onward).status_code == 403


@pytest.mark.slow
def test_a_relay_turns_away_what_is_over_its_limit_and_serves_on(cohort):
    east, west, hub = cohort["east"], cohort["west"], cohort["hub"]
    hub.client.grant("@cohort", relay=True)
    count = relay.REQUESTS_PER_PEER_MAX + 1

    def passed_on(source, party):
        return signed_as(source, hub, relay.RELAY_PATH, query=f"party={party}&form=sealed").status_code

    with ThreadPoolExecutor(count) as pool:
        with socket.create_server(("127.0.0.1", 0), backlog=2 * count) as silent:
            cohort.route("hub", "spare", f"http://127.0.0.1:{silent.getsockname()[1]}")
            asked = [pool.submit(passed_on, east, "spare") for _ in range(count)]
            assert next(as_completed(asked)).result() == 429
            assert signed_as(east, hub).status_code == passed_on(west, "east") == 200
        assert [each.result() for each in asked].count(429) == 1
    assert passed_on(east, "west") == 200


def test_a_seal_opens_only_whole_and_for_its_own_parties_and_request():
    key, other = (sealing.sealing_key(Ed25519PrivateKey.generate()) for _ in range(2))
    sealed, reply_key = sealing.seal_request(b"question", key.public_key().public_bytes_raw(), "a", "b")
    content, reply_to = sealing.open_request(sealed, key, "a", "b")
    reply = sealing.seal_reply(b"answer", reply_to)
    assert (content, sealing.open_reply(reply, reply_key)) == (b"question", b"answer")
    for wrong in (
        (sealed, other, "a", "b"),
        (sealed, key, "c", "b"),
        (sealed[:-1], key, "a", "b"),
        (b"", key, "a", "b"),
    ):
        with pytest.raises(sealing.BrokenSeal):
            sealing.open_request(*wrong)
    for wrong in ((reply, other), (reply[:-1] + bytes([reply[-1] ^ 1]), reply_key)):
        with pytest.raises(sealing.BrokenSeal):
            sealing.open_reply(*wrong)


@pytest.mark.parametrize(
    ("size", "each", "in_all"),
    [(10, relay.REQUESTS_PER_PEER_MAX, relay.REQUESTS_MAX), (2**24, 4, 12)],
    ids=["requests", "bytes"],
)
def test_a_relay_holds_only_so_much_for_one_peer_and_for_all(size, each, in_all):
    limits = RelayLimits(1)

    def fill(peer):
        for count in range(1000):
            try:
                held.enter_context(limits.holding(peer, size))
            except RelayBusy:
                return count

    for _ in range(2):  # What was held is given back.
        with ExitStack() as held:
            counts = [fill(peer) for peer in "abcde"]
            assert (counts[0], sum(counts)) == (each, in_all)
            if size > relay.SMALL_BYTES:
                held.enter_context(limits.holding("a", relay.SMALL_BYTES))
                with pytest.raises(RelayBusy):
                    held.enter_context(limits.holding("a", size, is_reply=True))
            held.enter_context(limits.holding("a", relay.SMALL_BYTES, is_reply=True))


def test_a_relay_keeps_each_peer_to_its_rate(monkeypatch):
    class Clock:
        now_s = 100.0

        def monotonic(self):
            return self.now_s

        def sleep(self, seconds):
            self.now_s += seconds

    monkeypatch.setattr(relay, "time", clock := Clock())
    limits = RelayLimits(10**6)
    limits.pace("a", 5 * 10**6)
    assert clock.now_s == pytest.approx(104, abs=0.1)
    limits.pace("b", 10**6 // 2)
    assert clock.now_s == pytest.approx(104, abs=0.1)
