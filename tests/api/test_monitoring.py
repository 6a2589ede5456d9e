"""What an operator's tools read: /metrics and the server's log."""

import json
import os
import pty
import signal
import socket
import subprocess
import sys
from datetime import datetime

import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.network import Party, chain, environment, eventually, running


def scrape(party):
    response = party.http.get(f"{party.url}/metrics", headers={"Authorization": f"Bearer {party.token}"})
    assert response.headers["Content-Type"].startswith("text/plain; version=0.0.4")
    return {
        " ".join([sample.name.removeprefix("fedsched_"), *sample.labels.values()]): sample.value
        for family in text_string_to_metric_families(response.text)
        for sample in family.samples
    }


def test_metrics_need_a_token(net):
    assert net[9999].http.get(f"{net[9999].url}/metrics").status_code == 401


def test_metrics_follow_the_queue_and_the_links(net, tmp_path):
    guest, host = net[9999], net[10000]
    job = chain(only={"cores": 3, "with": {"gate": str(tmp_path / "gate")}})
    first = guest.submit(job)
    guest.until(first, running("only"))
    second = guest.submit(job)
    eventually(lambda: scrape(guest)["jobs_queued"] == 1)
    seen = scrape(guest)
    assert [seen[name] for name in ("cores", "cores_used", "jobs running", "jobs waiting")] == [4, 3, 1, 1]
    assert seen["peer_up 10000"] == 1
    assert 0 < seen["peer_round_trip_seconds 10000"] < 10

    host.kill()
    for job_id in (second, first):
        guest.post(f"/jobs/{job_id}/stop")
    eventually(lambda: scrape(guest)["peer_up 10000"] == 0)
    down = scrape(guest)
    assert down["outbox_commands 10000"] > 0
    assert down["jobs_ended_last_hour canceled"] == seen["jobs_ended_last_hour canceled"] + 2
    eventually(lambda: scrape(guest)["outbox_age_seconds 10000"] > down["outbox_age_seconds 10000"])

    host.start()
    names = ("peer_up 10000", "outbox_commands 10000", "outbox_age_seconds 10000", "cores_used")
    eventually(lambda: [scrape(guest)[name] for name in names] == [1, 0, 0, 0])


def test_every_line_of_the_log_is_json_gunicorns_too(make_network):
    (party,) = make_network(["9999"]).start()
    job_id = party.run(chain({"guest": [9999]}, only={}))["job_id"]
    with socket.create_connection(("127.0.0.1", party.port)) as connection:
        connection.sendall(b"not http\r\n\r\n")
        connection.recv(1)
    psutil.Process(party.process.pid).children()[0].send_signal(signal.SIGKILL)
    eventually(lambda: party.log.count("is ready") == 2)
    party.stop()

    lines = [json.loads(line) for line in party.log.splitlines()]
    assert {line["party"] for line in lines} == {"9999"}
    assert all(datetime.fromisoformat(line["time"]).tzname() == "UTC" for line in lines)
    assert ("info", "Job ended as success.") in [
        (line["level"], line["message"]) for line in lines if line.get("job_id") == job_id
    ]
    assert {line["level"] for line in lines if line["logger"] == "gunicorn.error"} == {"warning", "error"}


@pytest.mark.heavy
def test_a_terminal_gets_text_at_the_level_asked_for(tmp_path):
    party = Party(tmp_path / "party", "9999", log_level="warning")
    screen, terminal = pty.openpty()
    command = [sys.executable, "-m", "fedsched", "serve", "--home", party.home.root]
    (party.home.root / "server.log").touch()
    party.process = subprocess.Popen(command, env=environment(), stderr=terminal)
    try:
        eventually(party.ready, 60)
        with socket.create_connection(("127.0.0.1", party.port)) as connection:
            connection.sendall(b"not http\r\n\r\n")
            assert os.read(screen, 4096).decode().split()[1:3] == ["WARNING", "Invalid"]
    finally:
        party.stop()
        os.close(screen)
        os.close(terminal)


@pytest.mark.heavy
def test_an_error_at_start_is_a_plain_sentence(tmp_path):
    party = Party(tmp_path / "9999", "9999", log_format="json")
    with socket.create_server(("127.0.0.1", party.port)):
        refused = party.cli("network", "up", tmp_path, "--parties", "9999", status=1)
    assert f"\n  Error: Party 9999 cannot listen on 127.0.0.1:{party.port}" in refused.stderr
