"""Groups of parties, in grants and job files."""

import json
from contextlib import closing

import pytest

from fedsched.core.errors import Invalid
from fedsched.core.jobfile.load import load_job
from tests.support.network import Network, Party, chain, running

GROUPS = {"cohort": ["a", "b", "c"]}


def job_file(parties):
    return f"params: {{sites: '@cohort'}}\nparties: {parties}\nsteps: {{one: {{uses: noop}}}}\n"


@pytest.mark.parametrize(
    ("written", "meant"),
    [("'@cohort'", "abc"), ("[d, b, '@cohort', c]", "dbac"), ("'${params.sites}'", "abc")],
)
def test_a_job_file_gets_the_members_of_a_group(written, meant):
    draft = load_job(job_file(f"{{site: {written}}}"), groups=GROUPS)
    assert (draft.spec.parties, draft.faults) == ({"site": list(meant)}, [])


@pytest.mark.parametrize(
    ("written", "said"), [("'@cohrot'", "(?s)no group.*cohort"), ("@cohort", "in quotes")]
)
def test_a_group_that_is_miswritten_is_explained(written, said):
    with pytest.raises(Invalid, match=said):
        load_job(job_file(f"{{site: {written}}}"), groups=GROUPS)


@pytest.mark.slow
def test_one_command_pairs_with_a_folder_of_cards_and_undoes_no_pairing(tmp_path):
    a, b = Party(tmp_path / "a", "a"), Party(tmp_path / "b", "b")
    c = Party(tmp_path / "c", "c", outbound_only=True, url="")
    cards = {"a": a.card, "b": b.card, "c": c.card, "other": {**b.card, "public_key": c.card["public_key"]}}
    for name, card in cards.items():
        (tmp_path / f"{name}.json").write_text(json.dumps(card))
    *files, other = (tmp_path / f"{name}.json" for name in cards)

    assert "name before the cards" in a.cli("group", "add", *files, status=1).stderr
    assert "Two different cards" in a.cli("group", "add", "cohort", *files, other, status=1).stderr
    assert "@cohort stands for a, b, c." in a.cli("group", "add", "cohort", *files).stdout
    peers = a.cli("peer", "list", "-o", "json").json
    assert [peer["party_id"] for peer in peers] == ["b", "c"]
    assert "Party b keeps the key" in a.cli("group", "add", "cohort", other).stderr
    assert a.cli("peer", "list", "-o", "json").json == peers
    assert a.cli("group", "list", "-o", "json").json == [{"name": "cohort", "members": ["a", "b", "c"]}]


@pytest.mark.slow
def test_a_grant_follows_its_group_and_a_job_does_not(tmp_path):
    with closing(Network(tmp_path, ("a", "b", "c"), grants=False)) as net:
        a, b, c = net["a"], net["b"], net["c"]
        for party in (a, b):
            party.start()
        assert "no group" in b.cli("grant", "add", "@cohort", "--relay", status=1).stderr
        a.client.add_group("sites", [b.card])
        b.client.add_group("cohort", [b.card, c.card])
        grant = b.client.grant("@cohort", components=["probe"])
        b.client.grant("a", relay=True)
        job_id = a.submit(
            chain({"guest": "a", "host": "@sites"}, wait={"with": {"gate": str(tmp_path / "gate")}})
        )
        b.until(job_id, lambda job: job["approval"])

        a.client.add_group("sites", [c.card])
        assert grant["id"] in b.client.add_group("cohort", [a.card])["notes"][0]
        assert a.until(job_id, running("wait"))["parties"] == {"guest": ["a"], "host": ["b"]}

        assert "not in group" in b.cli("group", "remove", "cohort", "d", status=1).stderr
        b.cli("group", "remove", "cohort", "", status=1)
        b.cli("group", "remove", "cohort", "a")
        assert "changed the group" in a.ended(job_id)["reason"]
        assert b.client.grants()[0]["parties"] == ["c"]
        b.client.remove_peer("c")
        assert b.client.groups() == [{"name": "cohort", "members": ["b"]}]
        b.cli("group", "remove", "cohort")
        assert ([each["peer"] for each in b.client.grants()], b.client.groups()) == (["a"], [])
        assert [peer["party_id"] for peer in b.client.peers()] == ["a"]
        assert len(b.get("/audit", action="group.remove")) == 2
