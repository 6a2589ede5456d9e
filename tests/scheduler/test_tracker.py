"""What members show each other, and for whom a task runs."""

import pytest

from tests.support.network import EVERYTHING, eventually, free_port

TELLS = """
    import pyarrow as pa
    from fedsched import component

    @component("tells", outputs=["data"], talks=())
    def tells(ctx):
        ctx.metric("number", int(ctx.party_id), iteration=2)
        ctx.summary({"user": ctx.user})
        ctx.output("data", pa.table({"id": ["private-id"]}))
"""
JOB = {"parties": {"guest": ["9999"], "host": ["10000"]}, "steps": {"a": {"uses": "tells"}}}


@pytest.fixture
def job_id(net):
    net.install("tells", TELLS)
    return net[9999].run(JOB)["job_id"]


@pytest.fixture
def grant_only(net):
    """Replaces what 10000 grants 9999."""
    host = net[10000]

    def replace(**grant):
        for old in host.get("/grants"):
            if old["peer"] == "9999":
                host.api("DELETE", f"/grants/{old['id']}")
        host.post("/grants", peer="9999", **grant)

    yield replace
    replace(**EVERYTHING)


def test_a_member_shows_metrics_summary_and_outputs(net, job_id):
    guest = net[9999]
    assert guest.cli("job", "metrics", job_id, "--party", "10000", "-o", "json").json == [
        {"step": "a", "role": "host", "party_id": "10000", "name": "number", "value": 10000, "iteration": 2}
    ]
    assert [metric["value"] for metric in guest.get(f"/jobs/{job_id}/metrics")] == [9999]
    assert [metric["value"] for metric in net[10000].get(f"/jobs/{job_id}/metrics", party="9999")] == [9999]
    (shown,) = guest.get(f"/jobs/{job_id}/summaries", party="10000")
    assert list(shown["summary"]) == ["user"]
    assert shown["outputs"]["data"]["rows"] == 1
    assert "private-id" not in str(shown)


def test_nothing_is_shown_without_agreement(net, job_id, grant_only):
    def shown():
        asked = (f"/jobs/{job_id}/{what}?party=10000" for what in ("metrics", "summaries"))
        return [net[9999].request("GET", path).status_code for path in asked]

    grant_only(tables=["*"], components=["*"])
    assert shown() == [403, 403]
    refusal = net[9999].cli("job", "metrics", job_id, "--party", "10000", status=1).stderr
    assert "Party 10000 has not agreed" in refusal
    assert "grant add 9999 --show metrics" in refusal
    grant_only(show=["metrics"])
    assert shown() == [200, 403]
    grant_only(components=["tells"], show=["summary"])
    assert shown() == [403, 200]
    grant_only(components=["other"], show=["metrics", "summary"])
    assert shown() == [403, 403]


def test_removing_a_component_shows_no_more_than_before(net, grant_only):
    host = net[10000]
    host.upload("secret/t", "id,x\na,1\n")
    source = """
        from fedsched import TableName, component

        @component("counts", talks=())
        def counts(ctx, table: TableName):
            ctx.metric("rows", ctx.table(table).num_rows)
    """
    host.install("counts", source)
    step = {"uses": "counts", "roles": ["host"], "with": {"table": "secret/t"}}
    job_id = net[9999].run({**JOB, "steps": {"a": step}})["job_id"]
    grant_only(tables=["open/*"], components=["*"], show=["metrics"])
    (host.home.components / "counts.py").unlink()
    assert "counts" not in [each["name"] for each in host.get("/components")["components"]]
    assert net[9999].request("GET", f"/jobs/{job_id}/metrics?party=10000").status_code == 403


def test_asking_an_outsider_or_an_unreachable_member(net, job_id):
    assert "takes no part" in net[9999].request("GET", f"/jobs/{job_id}/metrics?party=10001").text
    net.route(9999, 10000, f"http://127.0.0.1:{free_port()}")
    refusal = net[9999].cli("job", "metrics", job_id, "--party", "10000", status=1).stderr
    assert "Party 10000 is unreachable" in refusal


@pytest.fixture
def job_with_users(net):
    net.install("tells", TELLS)
    conf = {
        "dsl_version": 2,
        "initiator": {"role": "guest", "party_id": 9999},
        "role": {"guest": [9999], "host": [10000]},
        "job_parameters": {
            "common": {"user": {"guest": {"9999": "analyst-7"}, "host": {"10000": "partner-3"}}}
        },
    }
    job_id = net[9999].post("/jobs", dsl={"components": {"a": {"module": "tells"}}}, conf=conf)["job_id"]
    assert net.agreed(job_id)["status"] == "success"
    return job_id


def test_the_submitter_and_each_partys_user_are_recorded(net, job_with_users):
    submitter = net[9999].job(job_with_users)["user"]
    assert submitter
    for party, user in ((net[9999], "analyst-7"), (net[10000], "partner-3")):
        job = party.job(job_with_users, detail="true")
        assert job["user"] == submitter
        assert [each["user_id"] for each in job["attempts"] if each["party_id"] == party.id] == [user]
        assert party.get(f"/jobs/{job_with_users}/summaries")[0]["summary"] == {"user": user}


def test_a_tasks_start_is_logged_with_its_user(net, job_with_users):
    host = net[10000]

    def logged():
        return [line for line in host.log.splitlines() if job_with_users in line and "partner-3" in line]

    eventually(logged, 3, lambda: host.log[-1000:])
