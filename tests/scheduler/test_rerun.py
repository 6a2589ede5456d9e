from tests.support.network import chain, starts, statuses


def versions(job):
    return {step: {task["version"] for task in job["tasks"] if task["step"] == step} for step in job["steps"]}


def test_a_rerun_goes_on_from_the_failed_step(net, tmp_path):
    notes = {"notes": str(tmp_path)}
    job = chain(a={"with": notes}, b={"with": notes, "at": {"host": {"fail_versions": 1}}}, c={"with": notes})
    job_id = net[9999].submit(job)
    assert net.agreed(job_id)["status"] == "failed"

    rerun = net[10000].cli("job", "rerun", job_id, "--watch", "-o", "json").json

    assert (rerun["job_id"], rerun["status"]) == (job_id, "success")
    assert versions(net.agreed(job_id)) == {"a": {0}, "b": {1}, "c": {0}}
    assert [start[1] for start in starts(tmp_path) if start[3] == "10000"] == ["a", "b", "b", "c"]
    for party in (9999, 10000):
        assert {task["status"] for task in net[party].job(job_id)["tasks"]} == {"success"}
    latest = net[10000].cli("job", "logs", job_id, "--step", "b").stdout
    assert "attempt 1" in latest
    assert "ValueError" not in latest
    every = net[10000].cli("job", "logs", job_id, "--step", "b", "--all-attempts", "-o", "json").json
    assert [(log["version"], log["status"]) for log in every] == [(0, "failed"), (1, "success")]
    assert "ValueError" in every[0]["text"]


def test_a_rerun_with_a_new_parameter(net):
    guest = net[9999]
    job_id = guest.run(chain(a={}, b={"with": {"max_iter": 3}}, c={}))["job_id"]

    guest.cli("job", "rerun", job_id, "--from", "b", "b.max_iter=5", "--watch")

    job = net.agreed(job_id)
    assert versions(job) == {"a": {0}, "b": {1}, "c": {1}}
    for party in (net[9999], net[10000]):
        assert [metric["value"] for metric in party.get(f"/jobs/{job_id}/metrics", step="b")] == [5]
        attempts = party.job(job_id, detail="true")["attempts"]
        used = [a["parameters"] for a in attempts if a["step"] == "b" and a["party_id"] == party.id]
        assert used == [{"max_iter": 3}, {"max_iter": 5}]

    for party in (net[9999], net[10000]):
        assert "max_iter" in party.cli("job", "rerun", job_id, "b.max_iter=many", status=1).stderr
    after = guest.job(job_id)
    assert (after["status"], after["run"], after["tasks"]) == ("success", 1, job["tasks"])


def test_a_rerun_makes_again_what_a_party_has_lost(net):
    for party in (9999, 10000):
        net[party].upload("lost/t", "id,x\na,1\n")
    job = chain(read={"uses": "reader", "with": {"table": "lost/t"}}, use={"inputs": {"data": "read.data"}})
    job_id = net[9999].run(job)["job_id"]
    next((net[10000].home.root / "data" / "jobs" / job_id).glob("read.host.0/*")).unlink()

    net[9999].post(f"/jobs/{job_id}/rerun", from_step="use")

    job = net.agreed(job_id)
    assert (job["status"], versions(job)) == ("success", {"read": {1}, "use": {1}})


def test_reuse_passes_over_what_is_unchanged_at_every_party(net):
    guest, host = net[9999], net[10000]
    guest.upload("reuse/t", "id,x\na,1\nb,2\nc,3\n")
    host.upload("reuse/t", "id,z\nb,1\nc,2\n")
    job = chain(
        read={"uses": "reader", "with": {"table": "reuse/t"}},
        align={"uses": "intersection", "inputs": {"data": "read.data"}},
        train={"inputs": {"data": "align.data"}},
    )

    def outcome(ended):
        return [set(statuses(ended, step).values()) for step in ended["steps"]]

    first = guest.run(job)["job_id"]
    second = guest.run(job, reuse=first, params={"train.max_iter": 9})
    assert outcome(second) == [{"pass"}, {"pass"}, {"success"}]

    host.upload("reuse/t", "id,z\na,5\n")
    third = guest.run(job, reuse=first)
    assert outcome(third) == [{"success"}] * 3
    assert guest.output(third["job_id"], "train").split() == ["id,x", "a,1"]

    guest.api("DELETE", f"/jobs/{first}")
    assert guest.output(second["job_id"], "align").split() == ["id,x", "b,2", "c,3"]


def test_a_changed_component_is_not_reused(net):
    source = "from fedsched import component\n@component('edited')\ndef edited(ctx): ctx.metric('n', {})\n"
    net.install("edited", source.format(1))
    job = chain(uses="edited", only={})
    first = net[9999].run(job)["job_id"]
    net[10000].install("edited", source.format(22))

    second = net[9999].run(job, reuse=first)

    assert set(statuses(second, "only").values()) == {"success"}
