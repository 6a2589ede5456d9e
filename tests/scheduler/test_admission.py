import random
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import pytest

from tests.support.network import chain, eventually, running, starts

HOST_ONLY = {"host": [10000]}


def hog(gate, cores=4, parties=HOST_ONLY, **parameters):
    return chain(parties, hog={"cores": cores, "with": {"gate": str(gate), **parameters}})


@pytest.mark.parametrize("ending", ["success", "failed", "canceled"])
def test_a_queued_job_says_what_it_waits_for_and_starts_unaided(net, tmp_path, ending):
    guest, host = net[9999], net[10000]
    first = host.submit(hog(tmp_path / "gate", fail_versions=int(ending == "failed")))
    host.until(first, running("hog"))

    second = guest.submit(chain(work={"cores": 2}))

    expected = "The job waits for 2 cores at party 10000 (2 needed, 0 free), first in line."
    for party in (guest, host):
        assert party.until(second, lambda job: job["reason"] == expected)["status"] == "waiting"
        why = party.get(f"/jobs/{second}/why")
        assert (why["reason"], why["party_id"]) == (expected, "10000")
        assert party.get("/jobs")[0]["reason"] == expected
    assert guest.cores_used() == 0
    assert host.upload("queued/t", "id\na\n")["rows"] == 1

    if ending == "canceled":
        host.post(f"/jobs/{first}/stop")
    else:
        (tmp_path / "gate").touch()
    assert host.ended(first)["status"] == ending
    assert net.agreed(second)["status"] == "success"
    net.quiet()


def test_a_priority_ranks_only_its_own_initiators_jobs(net, tmp_path):
    host = net[10000]
    host.until(host.submit(hog(tmp_path / "gate")), running("hog"))

    def queue(initiator, priority):
        job = chain(
            {"guest": [initiator], "host": [10000]},
            work={"cores": 4, "roles": ["host"], "with": {"notes": str(tmp_path)}},
        )
        job_id = net[initiator].submit(job, priority=priority)
        net[initiator].until(job_id, lambda job: "in line" in (job["reason"] or ""))
        return job_id

    other, low, high = queue(10001, 0), queue(9999, 1), queue(9999, 100)
    assert "third in line" in net[9999].get(f"/jobs/{low}/why")["reason"]
    (tmp_path / "gate").touch()

    assert net.agreed(low)["status"] == "success"
    assert [start[0] for start in starts(tmp_path)] == [other, high, low]


def test_independent_steps_run_side_by_side_on_cores_that_are_free(net, tmp_path):
    step = {"uses": "probe", "with": {"gate": str(tmp_path / "gate"), "notes": str(tmp_path)}}
    job_id = net[9999].submit(
        {"parties": {"guest": [9999], "host": [10000]}, "steps": dict.fromkeys("abcdef", step)}
    )

    eventually(lambda: len(starts(tmp_path)) == 8)
    assert [net[party].cores_used() for party in (9999, 10000)] == [4, 4]

    (tmp_path / "gate").touch()
    assert net.agreed(job_id)["status"] == "success"
    assert len(starts(tmp_path)) == 12


def test_a_partners_share_is_limited(make_network, tmp_path):
    net = make_network(["9999", "10000"], cores=4, at={"10000": {"peer_cores": 2}}).start()
    guest, host = net[9999], net[10000]
    both = {"guest": [9999], "host": [10000]}

    refused = guest.request("POST", "/jobs", json={"job": hog(tmp_path / "gate", 3, both)})
    assert "has 2 available to the jobs of party 9999" in refused.text

    guest.until(guest.submit(hog(tmp_path / "gate", 2, both)), running("hog"))
    second = guest.submit(hog(tmp_path / "gate", 1, both))
    guest.until(second, lambda job: "1 core at party 10000 (1 needed, 0 free)" in (job["reason"] or ""))
    host.run(chain(HOST_ONLY, own={"cores": 2}))

    (tmp_path / "gate").touch()
    assert net.agreed(second)["status"] == "success"


def test_sixty_jobs_of_mixed_sizes_from_three_initiators(net):
    chance, ids = random.Random(3), [party.id for party in net]

    def make(number):
        others = chance.sample([party for party in ids if party != ids[number % 3]], chance.choice([1, 2, 2]))
        step = {"uses": "sleep", "with": {"seconds": 0.02}, "cores": chance.randint(1, 4)}
        return ids[number % 3], chain({"guest": [ids[number % 3]], "host": others}, a=step)

    jobs = [make(number) for number in range(60)]
    with ThreadPoolExecutor(20) as pool:
        job_ids = list(pool.map(lambda each: net[each[0]].client.submit(each[1]).job_id, jobs))
    ended = [net[initiator].ended(job_id) for (initiator, _), job_id in zip(jobs, job_ids, strict=True)]

    assert [job["status"] for job in ended] == ["success"] * 60
    for party in net:
        changes = [
            (datetime.fromisoformat(task[moment]), sign * spec["steps"]["a"]["cores"])
            for (_, spec), job in zip(jobs, ended, strict=True)
            for task in job["tasks"]
            for moment, sign in (("started_at", 1), ("ended_at", -1))
            if task["party_id"] == party.id
        ]
        in_use = [sum(cores for _, cores in sorted(changes)[:n]) for n in range(len(changes))]
        assert max(in_use) == 4
    net.quiet()
