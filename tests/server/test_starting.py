"""A server either serves, or says why not and leaves nothing behind."""

import socket
import sqlite3
from contextlib import closing

import psutil
import pytest

from tests.support.network import chain, eventually, free_port
from tests.support.relay import Relay

pytestmark = pytest.mark.sqlite_only


def refusal(party, status=1, **variables):
    """What a server that must not start prints."""
    party.launch(**variables)
    assert party.process.wait(60) == status, party.log
    said = party.log
    (party.home.root / "server.log").unlink()
    assert "Traceback" not in said
    assert not party.home.pid_file.exists()
    family = psutil.Process().children(recursive=True)
    assert not [each for each in family if str(party.home.root) in each.as_dict(["cmdline"], [])["cmdline"]]
    return " ".join(said.split())


@pytest.fixture
def party(make_network):
    return make_network(["9999"], database=None)[9999]


@pytest.mark.heavy
def test_ready_means_serving(party):
    with socket.create_server(("127.0.0.1", party.port)):
        assert f"127.0.0.1:{party.port}: Address already in use" in refusal(party)

    good = party.home.settings_file.read_text()
    party.home.settings_file.write_text(f"# A comment\ncores = = 4\n{good}")
    said = refusal(party)
    assert "fedsched.toml" in said
    assert "line 2" in said

    party.home.settings_file.write_text(good)
    party.launch()
    eventually(lambda: "is ready" in party.log, 60)
    assert party.get("/status")["party_id"] == "9999"


def test_a_newer_schema_is_refused(party):
    with closing(sqlite3.connect(party.home.root / "fedsched.db")) as connection, connection:
        connection.execute("INSERT INTO schema_migration (name, applied) VALUES ('9000_later', '2100-01-01')")
    said = refusal(party)
    assert "newer schema (9000_later)" in said
    assert "Upgrade fedsched" in said


def test_a_database_that_fails_during_recovery_causes_no_crash_loop(party):
    with closing(sqlite3.connect(party.home.root / "fedsched.db")) as connection, connection:
        connection.execute("INSERT INTO node (id, name, address, beats) VALUES ('killed', '', '', 0)")
        connection.execute("DROP TABLE outbox")
    assert refusal(party, status=3).count("no such table: outbox") == 1


@pytest.mark.heavy
def test_a_late_database_is_waited_for(party, mariadb):
    party.home.database_mark.unlink()  # It was paired on SQLite, and now begins anew.
    with Relay(mariadb.port) as way:
        way.cut()
        url = mariadb.new_database().replace(f"127.0.0.1:{mariadb.port}", way.url.removeprefix("http://"))
        party.launch(FEDSCHED_DATABASE=url)
        eventually(lambda: "Waiting up to 60s for the database mysql://127.0.0.1" in party.log, 60)
        way.mend()

        eventually(party.ready, 60)
        party.run(chain({"guest": [9999]}, a={}))
    assert "s3cret" not in party.log


def test_an_absent_database_is_named_without_its_password(party):
    place = f"127.0.0.1:{free_port()}/state"
    said = refusal(party, FEDSCHED_DATABASE=f"mysql://me:s3cret@{place}", FEDSCHED_DATABASE_TIMEOUT="500ms")
    assert f"The database mysql://{place} cannot be used" in said
    assert "Connection refused" in said
    assert "s3cret" not in said


def test_a_wrong_password_is_not_waited_out(party, mariadb):
    url = mariadb.new_database().replace("s3cret", "mistyped")
    said = refusal(party, FEDSCHED_DATABASE=url, FEDSCHED_DATABASE_TIMEOUT="1h")
    assert "Access denied" in said
    assert "mistyped" not in said
