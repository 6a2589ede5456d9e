import pytest

from fedsched.core.coordination.member_rules import (
    FREE_TASKS_MAX,
    Contact,
    Launch,
    Silence,
    Slot,
    launch,
    on_silence,
)
from fedsched.core.coordination.state import Rules

RULES = Rules(heartbeat_ms=5_000, peer_timeout_ms=60_000)
FREE = [Slot(f"s{number}", "arbiter", 0) for number in range(FREE_TASKS_MAX)]


@pytest.mark.parametrize(
    ("task", "running", "held", "expected"),
    [
        (Slot("b", "host", 2), [Slot("a", "host", 2)], 4, Launch.NOW),
        (Slot("b", "host", 2), [Slot("a", "host", 2)], 3, Launch.LATER),
        (Slot("a", "host", 1), [Slot("a", "host", 1)], 4, Launch.LATER),
        (Slot("a", "host", 1), [Slot("a", "guest", 1)], 4, Launch.NOW),
        (Slot("a", "host", 1), [], None, Launch.NEVER),
        (Slot("a", "arbiter", 0), FREE[1:], None, Launch.NOW),
        (Slot("a", "arbiter", 0), FREE, 4, Launch.LATER),
        (Slot("a", "host", 1), FREE, 1, Launch.NOW),
    ],
)
def test_a_task_launches_within_the_reservation_and_after_its_earlier_version(task, running, held, expected):
    assert launch(task, running, held) is expected


@pytest.mark.parametrize(
    ("facts", "quiet_ms", "response", "wake_ms"),
    [
        ("started busy", 9_999, Silence.WAIT, 19_999),
        ("started busy", 10_000, Silence.ASK, 20_000),
        ("started busy", 70_000, Silence.ASK, 80_000),
        ("", 30_000, Silence.WAIT, 60_000),
        ("", 60_000, Silence.ASK, 120_000),
        ("busy cut_off", 0, Silence.FREE_CORES, 10_000),
        ("started busy cut_off", 9_999, Silence.WAIT, 19_999),
        ("started busy cut_off", 55_000, Silence.FREE_CORES, 60_000),
        ("started busy cut_off", 60_000, Silence.STOP_TASKS, 70_000),
        ("started busy polled", 60_000, Silence.STOP_TASKS, 70_000),
    ],
)
def test_a_member_asks_then_frees_its_cores_then_stops_its_tasks(facts, quiet_ms, response, wake_ms):
    contact = Contact(0, *(fact in facts.split() for fact in Contact._fields[1:]))
    assert on_silence(contact, RULES, quiet_ms) == (response, wake_ms)
