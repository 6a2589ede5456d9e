"""Admission on real servers. Its rules are in tests/scenarios/admission and priority."""

import random
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import pytest

from tests.support.network import chain, running


def hog(gate):
    return chain({"host": [10000]}, hog={"cores": 4, "with": {"gate": str(gate)}})


def test_a_queued_job_says_what_it_waits_for_and_starts_unaided(net, tmp_path):
    guest, host = net[9999], net[10000]
    first = host.submit(hog(tmp_path / "gate"))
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

    (tmp_path / "gate").touch()
    assert host.ended(first)["status"] == "success"
    assert net.agreed(second)["status"] == "success"
    net.quiet()


def test_a_priority_given_at_submission_counts_in_the_line(net, tmp_path):
    host = net[10000]
    _, low, high = (host.submit(hog(tmp_path / "gate"), priority=priority) for priority in (0, 1, 100))

    assert "first in line" in host.get(f"/jobs/{high}/why")["reason"]
    assert "second in line" in host.get(f"/jobs/{low}/why")["reason"]


@pytest.mark.heavy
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
