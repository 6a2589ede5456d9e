"""Fifty jobs under random faults. The seed fixes the faults' order and pace, though not what they hit."""

import random
import time
from itertools import permutations

import pytest

from tests.support.namespaces import Switch
from tests.support.network import THREE, assert_clean, chain, noted, starts

pytestmark = pytest.mark.slow

JOBS = 50
JOBS_PER_FAULT = 5


def submit_some(net, folder, dice):
    """From any initiator. Each job has a step that takes a while, and then one whose tasks talk."""
    job = chain(THREE, work=noted(folder, nap=0.2), talk={"uses": "listener", **noted(folder)})
    return [dice.choice(list(net)).submit(job) for _ in range(JOBS_PER_FAULT)]


def assert_all_succeed(net, folder, job_ids):
    ended = [net.agreed(job_id) for job_id in job_ids]
    assert [job["reason"] for job in ended if job["status"] != "success"] == []
    assert len(set(job_ids)) >= JOBS
    assert_clean(net, folder)
    started = {start[:5] for start in starts(folder)}
    for job in ended:
        for task in job["tasks"]:
            assert (job["job_id"], task["step"], task["role"], task["party_id"], task["version"]) in started


@pytest.mark.timeout(600)  # Twelve starts of a server, on a machine that may be busy.
def test_fifty_jobs_succeed_while_servers_are_killed(net, tmp_path):
    dice, job_ids = random.Random(1), []
    victims = [[party] for party in net] * 3 + [list(net)]
    dice.shuffle(victims)

    for killed in victims:
        job_ids += submit_some(net, tmp_path, dice)
        time.sleep(dice.uniform(0, 0.3))  # Not a wait: it picks the instant.
        for party in killed:
            party.kill()
        net.start()

    assert_all_succeed(net, tmp_path, job_ids)
    assert any(start[4] > 0 for start in starts(tmp_path)), "no kill hit a task"


def test_fifty_jobs_succeed_across_partitions(make_network, tmp_path):
    dice, job_ids = random.Random(2), []
    with Switch() as switch:
        places = {party_id: {"namespace": switch.add()} for party_id in ("9999", "10000", "10001")}
        # On SQLite always, since the tests' MariaDB cannot be reached from these namespaces.
        net = make_network(at=places, database=None, request_timeout="500ms", heartbeat="500ms").start()
        links = list(permutations(switch.machines, 2))

        for _ in range(JOBS // JOBS_PER_FAULT):
            job_ids += submit_some(net, tmp_path, dice)
            time.sleep(dice.uniform(0, 0.2))
            alone = dice.choice(switch.machines)
            cut = dice.choice([[link for link in links if alone in link], dice.sample(links, 2), links])
            switch.partition(*cut, how=dice.choice(["drop", "drop", "reject"]))
            time.sleep(dice.uniform(0.4, 1.2))
            switch.partition()

        assert_all_succeed(net, tmp_path, job_ids)
        assert all("is unreachable" in party.log for party in net), "no partition was felt"
