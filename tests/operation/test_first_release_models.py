"""Models that the first release stored score as they did. `first_release/make.py` made the files."""

import json
import zipfile
from pathlib import Path

import pytest

from fedsched import Invalid, server
from tests.support.network import EVERYTHING

pytestmark = [pytest.mark.slow, pytest.mark.sqlite_only]


def test_stored_models_and_archives_score_as_they_did(make_network, tmp_path):
    net = make_network(ids=("9999", "10000"))
    guest, host = net[9999], net[10000]
    for party in net:
        for file in party.home.root.glob("fedsched.db*"):
            file.unlink()
    with zipfile.ZipFile(Path(__file__).with_name("first_release") / "stored.zip") as stored:
        stored.extractall(guest.home.root.parent)
        expected = json.loads(stored.read("expected.json"))
    assert server.back_up(host.home, tmp_path / "before.zip")["missing"] == []
    for party in net:
        with server.offline(party.home) as offline:
            for peer in offline.add_peers([other.card for other in net]):
                offline.grant(peer["party_id"], **EVERYTHING)
    net.start()

    def assert_scores(model, scores):
        job = guest.client.predict(model, ["old/new", "10000=old/new"]).wait().raise_for_status()
        assert len(set(scores["score"])) > 2
        assert job.scores().to_pydict() == scores | {"score": pytest.approx(scores["score"], abs=1e-12)}

    for name, then in expected.items():
        assert_scores(**then)
        (host.home.root / "data/models" / then["model"] / "prepare.host").unlink()
        with pytest.raises(Invalid, match=r"file prepare\.host is missing"):
            assert_scores(**then)
        for party in net:
            party.client.delete_model(then["model"])
            assert all(party.client.import_model(party.home.root / f"{name}.zip")["files"].values())
        assert_scores(**then)
