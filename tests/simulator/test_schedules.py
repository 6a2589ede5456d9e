"""Schedules through faults, on one node and two, with clocks that jump."""

import pytest

from fedsched.core.schedules import Cron
from fedsched.scheduler.initiator import firings
from tests.simulator.safeguards import SAFEGUARDS, without
from tests.simulator.schedules import ScheduledWorld
from tests.simulator.world import simulate

MISTAKES = {
    "a firing moves the next time on": (
        firings._claim_time,
        "row.fired_ms, row.next_ms = due_ms, schedules.cron_of(row).after(due_ms)",
        "",
    ),
    "no moment is passed over": (firings._claim_time, ".after(due_ms)", ".after(due_ms + 3000)"),
    "only the newest missed firing runs": (Cron.newest, "if is_last(due_ms):", "if True:"),
    "a live job skips the firing": (firings.Firings._commit, "last is not None and", "False and"),
    "a time is claimed once": (firings._claim_time, "row.next_ms != first_ms", "False"),
    "an upload is claimed once": (firings._claim_owed, "Firing.outcome == Outcome.OWED", "True"),
}


@pytest.mark.parametrize("seeds", [range(2), pytest.param(range(2, 20), marks=pytest.mark.slow)], ids=str)
def test_no_firing_is_doubled_or_lost(seeds):
    for seed in seeds:
        world, problem = simulate(seed, ScheduledWorld)
        assert problem is None, f"seed {seed}\n{world.story()}\n\n{problem}"


@pytest.mark.slow
@pytest.mark.parametrize("mistake", MISTAKES)
def test_the_simulator_notices_a_mistake(mistake, monkeypatch):
    monkeypatch.setitem(SAFEGUARDS, mistake, MISTAKES[mistake])
    with without(mistake):
        problem = next(filter(None, (simulate(seed, ScheduledWorld)[1] for seed in range(60))), None)
    assert problem is not None
    assert "Traceback" not in problem, "it must be an invariant that notices"
