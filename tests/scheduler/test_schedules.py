"""Schedules on real servers. The simulator has the crashes, the nodes and the clocks."""

import io
import json
import shutil

import pytest

from fedsched import Client, Conflict, Forbidden, Invalid, NotFound
from tests.operation.test_model_tags import JOB, KEEP
from tests.support.network import eventually

YEARLY = "0 0 1 1 *"
TEXT = """
    from fedsched import component

    @component("take_text", talks=())
    def take_text(ctx, text: str = ""):
        pass
"""
SHIFT = """
    import pyarrow as pa
    from fedsched import component

    @component("shift_by", inputs=["data"], outputs=["data"], talks=())
    def shift_by(ctx, by: int = 0):
        by, table = ctx.model or by, ctx.input("data")
        ctx.save_model(by)
        ctx.output("data", pa.table({"id": table["id"], "score": table["x"].to_numpy() + by}))
"""


@pytest.fixture
def party(net):
    net.install("take_text", TEXT)
    yield net[9999]
    for each in net[9999].client.schedules():
        net[9999].client.remove_schedule(each["name"])


def store(client, name, parties=("9999",), **step):
    step = step or {"uses": "take_text", "with": {"text": "${params.text}"}}
    job = {"parties": {"guest": list(parties)}, "params": {"text": ""}, "steps": {"work": step}}
    client.upload_pipeline(io.BytesIO(json.dumps(job).encode()), name=name)


def user(party, name, role="submitter"):
    return Client(server=party.url, token=party.post("/tokens", name=name, role=role)["token"])


def test_a_schedule_fires_as_its_user_until_the_token_is_revoked(party):
    store(party.client, "ticking")
    user(party, "tina").add_schedule("tick", cron="* * * * * *", pipeline="ticking")
    job = party.job(eventually(lambda: party.client.schedule("tick")["last_job"]))
    assert (job["user"], job["experiment"]) == ("tina", "tick")

    party.api("DELETE", "/tokens/tina")
    [found] = party.cli("schedule", "list", "-o", "json").json
    assert (found["paused"], found["next_at"]) == (True, None)
    assert "tick is paused: The token of tina was revoked." in party.cli("schedule", "list").stderr
    party.ended(found["last_job"])
    with pytest.raises(Forbidden, match="was revoked"):
        party.client.run_schedule("tick")
    assert party.client.resume_schedule("tick")["user"] == "admin"
    eventually(lambda: party.client.schedule("tick")["last_job"] != found["last_job"])


def test_a_run_is_for_a_time_in_the_schedules_zone(party):
    store(party.client, "monthly")
    when = ("--cron", YEARLY, "--timezone", "America/New_York")
    added = party.cli(
        "schedule", "add", "m", *when, "--pipeline", "monthly", "text={time:%Y-%m}", "-o", "json"
    )
    assert added.json["next_at"].endswith("-01-01T05:00:00.000Z")
    job = party.cli("schedule", "run", "m", "--at", "2025-03-01", "--watch", "-o", "json").json
    assert party.job(job["job_id"], detail="true")["spec"]["params"] == {"text": "2025-03"}
    assert party.client.schedule("m")["next_at"] == added.json["next_at"]
    assert "2025-03-01T05:00:00Z" in party.cli("schedule", "show", "m").stdout


def test_each_upload_is_scored_by_the_model_that_has_the_tag_then(party):
    party.install("shift_by", SHIFT)
    party.upload("fitting/rows", "id,x\na,1\n")
    steps = {
        "read": {"uses": "reader", "with": {"table": "fitting/rows"}},
        "fit": {"uses": "shift_by", "inputs": {"data": "read.data"}},
    }
    for by in (10, 20):
        trained = party.run({"parties": {"guest": ["9999"]}, "steps": steps}, params={"fit.by": by})
        party.client.tag_model(trained["job_id"], "shifter")
        if by == 10:
            party.cli("schedule", "add", "score", "--on-upload", "arrived/*", "--model", "shifter")
        notes = party.upload(f"arrived/t{by}", "id,x\nb,2\n")["notes"]
        job_id = party.client.schedule("score")["last_job"]
        assert f"Schedule score started job {job_id}." in notes
        assert party.ended(job_id)["status"] == "success"
        assert f"b,{by + 2}" in party.output(job_id, "fit").replace('"', "")
    party.upload("elsewhere/t", "id,x\nb,2\n")
    assert [each["table"] for each in party.client.schedule("score")["firings"]] == [
        "arrived/t20",
        "arrived/t10",
    ]
    party.client.untag_model("shifter")
    assert "no model tagged 'shifter'" in party.upload("arrived/t30", "id,x\nb,2\n")["notes"][-1]


def test_a_partners_refusal_shows_in_the_list_the_metrics_and_webhooks(party, net):
    party.install("only_at_the_guest", KEEP.replace("keep_number", "only_at_the_guest"))
    store(party.client, "lopsided", ("9999", "10000"), uses="only_at_the_guest")
    party.client.add_schedule("lopsided", cron=YEARLY, pipeline="lopsided")
    # The party's own server answers 404 there, so the call stays queued.
    hook = party.client.add_webhook(f"{party.url}/no-such-hook", events=["schedule.refused"])
    with pytest.raises(Invalid, match="only_at_the_guest"):
        party.client.run_schedule("lopsided")
    [queued] = [each["undelivered"] for each in party.client.webhooks() if each["id"] == hook["id"]]
    party.client.remove_webhook(hook["id"])
    assert queued == 1
    last = party.client.schedules()[0]["last_firing"]
    assert last["outcome"] == "refused"
    assert "Party 10000 refused" in last["reason"]
    scraped = party.http.get(f"{party.url}/metrics", headers={"Authorization": f"Bearer {party.token}"}).text
    assert 'fedsched_schedule_refused{schedule="lopsided"} 1.0' in scraped


def test_an_admins_terms_do_not_pass_to_a_submitters_job(party):
    store(party.client, "trusted")
    submitter, wanted = user(party, "sam"), {"cron": YEARLY, "pipeline": "trusted", "allow": ["rows"]}
    with pytest.raises(Forbidden, match="--allow"):
        submitter.add_schedule("terms", **wanted)
    party.client.add_schedule("terms", **wanted)
    for act in (submitter.run_schedule, submitter.resume_schedule):
        with pytest.raises(Forbidden, match="--allow"):
            act("terms")
    job = party.client.run_schedule("terms").wait(timeout=60)
    [entry] = party.client.audit(job=job.job_id, action="job.submit")
    assert entry["details"]["allow"] == ["rows"]
    store(submitter, "trusted", uses="take_text")
    with pytest.raises(Forbidden, match="do not cover trusted@2, which sam"):
        party.client.run_schedule("terms")
    party.api("DELETE", "/tokens/sam")


def test_a_submitter_cannot_choose_among_an_admins_versions_for_the_terms(party):
    submitter = user(party, "rolf")
    store(party.client, "rolled", uses="noop")
    store(party.client, "rolled")
    party.client.add_schedule("rolled", cron=YEARLY, pipeline="rolled", allow=["rows"])
    submitter.delete_pipeline("rolled@2")
    with pytest.raises(Forbidden, match="do not cover rolled@1, which is older"):
        party.client.run_schedule("rolled")

    store(party.client, "rolled", uses="sleep")
    source = party.client.pipeline("rolled@3")["source"]
    party.client.delete_pipeline("rolled@3")
    submitter.upload_pipeline(io.BytesIO(source.encode()), name="rolled", version="3")
    with pytest.raises(Forbidden, match="do not cover rolled@3, which rolf"):
        party.client.run_schedule("rolled")

    store(party.client, "rolled", uses="take_text")
    assert party.client.run_schedule("rolled").wait(timeout=60).status == "success"
    party.api("DELETE", "/tokens/rolf")


def test_a_schedule_that_could_not_work_is_refused(party):
    store(party.client, "plain")
    for changes, complaint in [
        ({"cron": "61 * * * *"}, "bad minute"),
        ({"cron": "0 0 31 2 *"}, "not a cron expression"),
        ({"cron": "0 30 2 * * *"}, "six fields"),
        ({"timezone": "Europe/Berln"}, "Did you mean 'Europe/Berlin'"),
        ({"timezone": "../x"}, "not a time zone"),
        ({"on_upload": "a/*"}, "either --cron or --on-upload"),
        ({"cron": None, "on_upload": "loans"}, "NAMESPACE/NAME"),
        ({"assignments": ["text={table}"]}, "Give --on-upload"),
        ({"assignments": ["text={date:%Y}"]}, "cannot fill in"),
        ({"assignments": ["txt=1"]}, "no parameter"),
        ({"pipeline": "plane"}, "no pipeline"),
        ({"pipeline": None, "model": "nameless"}, "no model"),
    ]:
        with pytest.raises((Invalid, NotFound), match=complaint):
            party.client.add_schedule("bad", **{"cron": YEARLY, "pipeline": "plain", **changes})
    party.client.add_schedule("bad", cron="@daily", pipeline="plain")
    with pytest.raises(Conflict, match="already has a schedule"):
        party.client.add_schedule("bad", cron="@daily", pipeline="plain")


@pytest.mark.slow
def test_a_restored_party_keeps_its_tags_and_its_schedules_are_paused(make_network, tmp_path):
    [party] = make_network(ids=["9999"]).start()
    party.install("keep_number", KEEP)
    party.client.tag_model(party.run(JOB)["job_id"], "kept")
    store(party.client, "nothing", uses="noop")
    party.client.add_schedule("yearly", cron=YEARLY, pipeline="nothing")
    party.cli("backup", tmp_path / "party.zip")
    party.stop()
    shutil.rmtree(party.home.root)
    assert "Schedule yearly is paused" in party.cli("restore", tmp_path / "party.zip").stderr
    party.start()
    assert party.client.model("kept")["tags"] == ["kept"]
    assert party.client.schedule("yearly")["next_at"] is None
    assert party.client.resume_schedule("yearly")["next_at"] is not None
