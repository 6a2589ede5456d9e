import os
import subprocess
import sys

import pytest

from tests.conftest import ROOT
from tests.simulator.safeguards import SAFEGUARDS, without
from tests.simulator.world import simulate

BATCH = 60
# Only a short cut: when a change moves the first catch, the search goes on from here.
FIRST_CATCH = {
    "a task is told only of those present": 11,
    "a dropped party's step begins again": 41,
    "a stale version's report is ignored": 70,
    "a stopping task's cores still count": 54,
    "insisting jobs take cores in one order": 24,
    "a node without a lease is fenced off": 12,
}


@pytest.mark.parametrize("first", range(0, BATCH, 20))
def test_the_invariants_hold(first):
    for seed in range(first, first + 20):
        world, problem = simulate(seed)
        assert problem is None, f"seed {seed}\n{world.story()}\n\n{problem}"


def test_parties_come_to_agree_after_their_relay_was_down():
    for seed in range(3, 200, 5):
        world, problem = simulate(seed)
        assert problem is None, f"seed {seed}\n{world.story()}\n\n{problem}"
        if "the relay between" in world.story():
            return
    pytest.fail("no relay was ever down when it was needed")


def test_a_seed_replays_exactly_in_another_process():
    script = (
        "from tests.simulator.world import simulate\nfor seed in range(4): print(simulate(seed)[0].story())"
    )
    stories = {
        subprocess.check_output(
            [sys.executable, "-c", script], env={**os.environ, "PYTHONHASHSEED": str(salt)}, cwd=ROOT
        )
        for salt in (1, 2)
    }
    assert len(stories) == 1
    assert b"starts" in stories.pop()


@pytest.mark.parametrize("safeguard", SAFEGUARDS)
def test_the_simulator_notices_a_missing_safeguard(safeguard):
    first = FIRST_CATCH.get(safeguard, 0)
    with without(safeguard):
        seed, problem = next(
            ((s, p) for s in range(first, first + 400) if (p := simulate(s)[1])), (None, None)
        )
    assert problem is not None
    assert "Traceback" not in problem, "it must be an invariant that notices"
    assert simulate(seed)[1] is None
