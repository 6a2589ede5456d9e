"""Adding a package: what is refused, what a failure leaves, and backups."""

import os

import pytest

from fedsched import Conflict, Invalid
from fedsched.home import Home
from tests.support.network import Party
from tests.support.packages import needs_sandbox, package

NAMED = "@component(%r)\ndef step(ctx): ctx.summary({'ran': True})"


def files(party):
    return {file for file in (party.home.root / "data/packages").rglob("*") if file.is_file()}


@needs_sandbox
@pytest.mark.parametrize(
    ("source", "error", "message"),
    [
        ("import missing", Invalid, "ModuleNotFoundError at steps.py, line 2"),
        pytest.param(NAMED % "reader", Conflict, "taken by a built-in", marks=pytest.mark.slow),
    ],
)
def test_a_package_that_is_refused_leaves_nothing(net, tmp_path, source, error, message):
    before = files(net[9999])
    with pytest.raises(error, match=message):
        net[9999].client.add_package(package(tmp_path, source))
    assert files(net[9999]) == before


@pytest.mark.slow
def test_without_bubblewrap_a_package_needs_the_option_and_it_is_in_backups(tmp_path):
    party, folder = Party(tmp_path / "home", "9999"), package(tmp_path / "p", NAMED % "plain")
    party.start(PATH=os.devnull)
    try:
        refused = party.cli("component", "add", folder, status=1).stderr
        assert "bubblewrap is not installed" in refused and "--no-sandbox" in refused
        added = party.cli("component", "add", folder, "--no-sandbox", "-o", "json")
        assert "runs with no sandbox" in added.stderr
        party.cli("backup", tmp_path / "backup.zip")
        party.stop()
        party.home = Home(tmp_path / "restored")
        party.cli("restore", tmp_path / "backup.zip")
        party.start()
        assert [each["digest"] for each in party.client.packages()] == [added.json["digest"]]
        party.run({"parties": {"guest": ["9999"]}, "steps": {"one": {"uses": "plain"}}})
    finally:
        party.stop()
