"""Sweeps on real servers: turns, shared steps, one approval and its limits, stopping, and restarts."""

import json
import shutil

import pytest

from fedsched.core.errors import Invalid
from fedsched.core.names import job_id_for
from fedsched.core.protocol.commands import Create
from fedsched.core.protocol.encoding import encode
from fedsched.core.spec.spec import JobSpec, digest_of
from fedsched.core.terms import Options
from fedsched.scheduler.dispatch import Dispatcher
from fedsched.scheduler.initiator.submission import Submission
from fedsched.scheduler.initiator.sweeps import NewSweep
from fedsched.trust.keys import load_key
from tests.api.access.scene import signed
from tests.scenarios.world import ScriptedWorld
from tests.support.consent import grant, held, reading
from tests.support.network import chain, eventually, noted, running, starts


def start(party, job, *assignments, **options):
    options.setdefault("best", "train.max_iter")
    return party.client.start_sweep(job, assignments=assignments, **options)


def finish(party, sweep):
    return party.client.wait_for_sweep(sweep["sweep_id"], timeout=90)


def statuses(party, sweep):
    return [party.job(job_id)["status"] for job_id in sweep["jobs"]]


def test_shared_steps_run_once_and_a_failed_job_stops_no_other(net, tmp_path):
    job = chain(prepare=noted(tmp_path), train=noted(tmp_path))
    grid = {"prepare.max_iter": [1, 2], "train.fail_versions": [1, 0]}
    sweep = finish(net[9999], start(net[9999], job, grid=grid, best="prepare.max_iter", minimize=True))

    assert statuses(net[9999], sweep) == ["failed", "success", "failed", "success"]
    prepared = [job_id for job_id, step, role, *_ in starts(tmp_path) if (step, role) == ("prepare", "host")]
    assert sorted(prepared) == sorted(sweep["jobs"][::2])
    assert (sweep["status"], sweep["best"]) == ("success", sweep["jobs"][1])
    assert [each["value"] for each in sweep["ranking"]] == [1, 2, None, None]


def test_jobs_take_turns_and_one_command_stops_them_all(net, tmp_path):
    guest, host = net[9999], net[10000]
    job = chain(train=noted(tmp_path, gate=tmp_path / "never"))
    sweep = start(guest, job, "train.max_iter=1,2,3,4", at_once=2)
    first, second, third, fourth = sweep["jobs"]
    guest.until(second, running("train"))
    assert "its turn" in guest.job(third)["reason"]
    assert host.request("GET", f"/jobs/{third}").status_code == 404

    guest.post(f"/jobs/{first}/stop")
    guest.until(third, running("train"))
    assert guest.job(fourth)["status"] == "waiting"

    assert guest.cli("sweep", "stop", fourth, "-o", "json").json["status"] == "canceled"
    assert statuses(guest, sweep) == ["canceled"] * 4
    net.quiet()
    assert host.request("GET", f"/jobs/{fourth}").status_code == 404
    eventually(lambda: host.client.sweep(first)["status"] == "canceled")
    for job_id in reversed(sweep["jobs"]):
        guest.api("DELETE", f"/jobs/{job_id}")
    assert first not in [each["sweep_id"] for each in guest.client.sweeps()]


@pytest.mark.slow
def test_a_sweep_goes_on_after_its_server_was_killed(net, tmp_path):
    guest = net[9999]
    job = chain(train=noted(tmp_path, gate=tmp_path / "gate"))
    sweep = start(guest, job, "train.max_iter=1,3,2", at_once=1)
    guest.until(sweep["jobs"][0], running("train"))
    guest.kill()
    (tmp_path / "gate").touch()
    guest.start()
    shown = guest.cli("sweep", "get", sweep["sweep_id"], "--watch").stdout
    assert ["1", sweep["jobs"][1], "success", "3", "3"] in [line.split() for line in shown.splitlines()]
    assert statuses(guest, sweep) == ["success"] * 3


@pytest.mark.slow
def test_a_partner_hears_of_a_stop_although_the_first_job_ended_before_a_restart(net, tmp_path):
    guest = net[9999]
    job = chain(train=noted(tmp_path, gate=tmp_path / "never"))
    first = start(guest, job, "train.max_iter=1,2,3", at_once=1)["sweep_id"]
    guest.until(first, running("train"))
    guest.post(f"/jobs/{first}/stop")
    guest.stop()
    guest.start()
    guest.client.stop_sweep(first)
    eventually(lambda: net[10000].client.sweep(first)["status"] == "canceled")


@pytest.mark.parametrize(
    ("assignment", "options", "message"),
    [
        ("train.max_iter=1", {}, "nothing to vary"),
        ("train.max_iter=1,1", {}, "same value twice"),
        ("train.max_iter=1,many", {}, "max_iter"),
        ("train.max_iter=1,2", {"best": "trian.loss"}, "not STEP.METRIC"),
        ("train.max_iter=1,2", {"tag": "no good"}, "cannot be a model's tag"),
        ("cores=1,2", {}, "cannot be swept"),
    ],
)
def test_a_faulty_sweep_makes_no_job(net, assignment, options, message):
    job = {**chain(train={"cores": "${params.cores}"}), "params": {"cores": 1}}
    with pytest.raises(Invalid, match=message):
        start(net[9999], job, assignment, experiment="faulty-sweep", **options)
    assert net[9999].get("/jobs", experiment="faulty-sweep") == []


def test_a_sweep_without_its_metric_or_a_model_to_tag_fails_and_says_so(net):
    guest = net[9999]
    typo = start(guest, chain(train={}), "train.max_iter=1,2", best="train.maxiter")
    bare = start(guest, chain(train={}), "train.max_iter=1,2", tag="nothing")
    typo, bare = finish(guest, typo), finish(guest, bare)
    assert (typo["status"], bare["status"]) == ("failed", "failed")
    assert "train.max_iter" in typo["reason"]
    assert "not tagged nothing" in bare["reason"]


def test_one_approval_covers_one_run_of_each_listed_job_and_no_more(wary):
    guest, host = wary[9999], wary[10000]
    grant(host)  # It covers the first job, and not the second.
    sweep = start(guest, reading("demo/a", train={}), "read.table=demo/a,demo/b")
    first, second = sweep["jobs"]
    asked = held(wary, first)
    assert asked["sweep"] == [{"read.table": "demo/a"}, {"read.table": "demo/b"}]
    assert asked["tables"] == ["demo/a", "demo/b"]
    assert 'read.table="demo/b"' in host.cli("job", "get", first).stdout

    host.post(f"/jobs/{first}/approve", digest=asked["digest"])
    finish(guest, sweep)
    assert statuses(guest, sweep) == ["success"] * 2
    assert host.get("/audit", job=first, action="job.approve")[0]["details"]["sweep"] == sweep["jobs"]

    eventually(lambda: host.client.sweep(first)["status"] == "success")
    host.api("DELETE", f"/jobs/{first}")
    assert host.client.sweep(second)["status"] == "success"

    guest.post(f"/jobs/{second}/rerun", from_step="train")
    assert held(wary, second)["sweep"] == []


def test_a_grant_with_too_few_runs_asks_once_and_a_rejection_ends_the_sweep(wary):
    guest, host = wary[9999], wary[10000]
    grant(host, runs=2)
    sweep = start(guest, reading("demo/a", train={}), "train.max_iter=1,2,3")
    held(wary, sweep["sweep_id"])
    host.post(f"/jobs/{sweep['sweep_id']}/reject", reason="Too many")
    assert "Too many" in finish(guest, sweep)["reason"]
    assert statuses(guest, sweep) == ["failed", "canceled", "canceled"]
    assert host.request("GET", f"/jobs/{sweep['jobs'][1]}").status_code == 404


@pytest.mark.parametrize("change", ["guest's table", "host's table", "host stops"])
def test_an_approval_ends_with_a_replaced_table_or_when_it_is_taken_back(wary, tmp_path, change):
    guest, host = wary[9999], wary[10000]
    for party in (guest, host):
        party.upload("swept/t", "id,x\na,1\n")
    read = {"uses": "reader", "with": {"table": "swept/t"}}
    job = chain(read=read, train=noted(tmp_path, gate=tmp_path / "gate"))
    sweep = start(guest, job, "train.max_iter=1,2", at_once=1)
    first, second = sweep["jobs"]
    held(wary, first)
    host.post(f"/jobs/{first}/approve")
    guest.until(first, running("train"))
    if change == "host stops":
        host.client.stop_sweep(first)
    else:
        (guest if change == "guest's table" else host).upload("swept/t", "id,x\na,2\n")
    (tmp_path / "gate").touch()

    ended = guest.ended(second)
    assert ended["status"] == "failed"
    assert ("stopped the sweep" if change == "host stops" else "since the sweep began") in ended["reason"]
    assert second not in [job_id for job_id, *_ in starts(tmp_path)]
    eventually(lambda: host.job(second)["ended_at"])
    guest.post(f"/jobs/{second}/rerun")
    held(wary, second)


def test_an_approval_covers_no_other_spec_id_or_run(wary, tmp_path):
    guest, host = wary[9999], wary[10000]
    job = reading("demo/a", train=noted(tmp_path, gate=tmp_path / "never"))
    first, second, third, fourth = start(guest, job, "train.max_iter=1,2,3,4", at_once=1)["jobs"]
    held(wary, first)
    host.post(f"/jobs/{first}/approve")

    def is_held(job_id, spec_of, run=0):
        spec = JobSpec.model_validate(guest.job(spec_of, detail="true")["spec"]).text()
        place = {"job_id": job_id, "role": "host", "party_id": "10000", "run": run}
        request = encode(Create(**place, digest=digest_of(spec), spec=spec))
        reply = signed(host, "9999", load_key(guest.home), request.path, json.dumps(request.body).encode())
        host.post(f"/jobs/{job_id}/stop")  # It takes only three of a partner's jobs at a time.
        return {"held": True, "accepted": False}[reply.json()["data"]["consent"]]

    assert not is_held(second, spec_of=second)
    assert is_held(second, spec_of=second, run=1)
    assert is_held(third, spec_of=fourth)
    assert is_held(job_id_for("9999", "unlisted"), spec_of=fourth)


def test_an_approval_lapses_when_the_sweep_ends_without_one_of_its_jobs(wary):
    guest, host = wary[9999], wary[10000]
    first, second = start(guest, reading("demo/a", train={}), "train.max_iter=1,2")["jobs"]
    held(wary, first)
    guest.post(f"/jobs/{second}/stop")
    host.post(f"/jobs/{first}/approve")
    eventually(lambda: host.client.sweep(first)["status"] == "canceled")
    assert guest.client.sweep(first)["status"] == "success"

    spec = JobSpec.model_validate(guest.job(second, detail="true")["spec"]).text()
    late = encode(
        Create(job_id=second, role="host", party_id="10000", run=0, digest=digest_of(spec), spec=spec)
    )
    reply = signed(host, "9999", load_key(guest.home), late.path, json.dumps(late.body).encode())
    assert reply.json()["data"]["consent"] == "refused"


def test_a_party_that_rejects_a_sweep_with_a_quorum_is_not_asked_again(wary):
    guest, host, other = wary[9999], wary[10000], wary[10001]
    job = {**chain({"guest": ["9999"], "host": ["10000", "10001"]}, train={}), "quorum": {"host": 1}}
    sweep = start(guest, job, "train.max_iter=1,2")
    first, second = sweep["jobs"]
    other.post(f"/jobs/{first}/reject")
    host.post(f"/jobs/{first}/approve")
    assert "had not agreed to the sweep" in eventually(lambda: guest.job(second)["absent"])[0]["reason"]
    finish(guest, sweep)
    assert statuses(guest, sweep) == ["success"] * 2


@pytest.mark.slow
def test_a_restore_stops_an_unfinished_sweep_at_its_partners_too(make_network, tmp_path):
    guest, host = make_network(ids=["9999", "10000"]).start()
    job = chain(train=noted(tmp_path, gate=tmp_path / "never"))
    sweep = start(guest, job, "train.max_iter=1,2", at_once=1)
    guest.until(sweep["sweep_id"], running("train"))
    guest.cli("backup", tmp_path / "party.zip")
    guest.kill()
    shutil.rmtree(guest.home.root)
    guest.cli("restore", tmp_path / "party.zip")
    guest.start()
    assert "restored from a backup" in guest.client.sweep("last")["reason"]
    assert statuses(guest, sweep) == ["failed"] * 2
    eventually(lambda: host.client.sweep("last")["status"] == "canceled")


def test_a_sweep_goes_on_past_a_job_whose_end_could_not_be_coordinated(tmp_path, monkeypatch):
    world = ScriptedWorld()
    world.folder = tmp_path
    world.start({"a": {}})
    services = world.sites["a"].nodes[0].services
    monkeypatch.setattr(Submission, "hear", lambda *_: [])  # Nothing can wait in the simulator.
    job = {"parties": {"a": ["a"]}, "steps": {"train": {"uses": "work", "with": {"ms": 1000}}}}
    wanted = NewSweep(job=job, grid={"train.ms": [1000, 2000]}, best="train.loss", at_once=1)
    first, _ = services.sweeps.start(wanted, Options(), "user")

    monkeypatch.setattr(Dispatcher, "end", lambda *_: 1 / 0)
    services.dispatcher.give_up(first, "go on", RuntimeError())
    assert [each.status for each in services.sweep_views.get(first).ranking] == ["failed", "running"]
