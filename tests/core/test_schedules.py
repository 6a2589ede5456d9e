"""Cron moments around changes of the clocks, and the values that a firing fills in."""

from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest

from fedsched.core.schedules import Cron, fill

MINUTE_MS = 60_000


@pytest.mark.parametrize(
    ("expression", "day", "expected"),
    [
        ("30 2 * * *", "2027-03-28", "01:00"),
        ("0,30 2,3 * * *", "2027-03-28", "01:00 01:30"),
        ("30 * * * *", "2027-03-28", "00:30 01:30 02:30"),
        ("30 2 * * *", "2027-10-31", "00:30"),
        ("*/30 2 * * *", "2027-10-31", "00:00 00:30 01:00 01:30"),
    ],
)
def test_every_starting_point_gives_the_same_moments_when_the_clocks_change(expression, day, expected):
    """The expected times are in UTC, until 03:00."""
    cron = Cron(expression, ZoneInfo("Europe/Berlin"))
    start_ms, *moments = (
        int(datetime.fromisoformat(f"{day}T{time}Z").timestamp()) * 1000
        for time in ("00:00", *expected.split())
    )
    end_ms, long_ago_ms = start_ms + 180 * MINUTE_MS, cron.after(start_ms - 400 * 1440 * MINUTE_MS)
    for at_ms in range(start_ms - 10 * MINUTE_MS, end_ms, 10 * MINUTE_MS):
        assert min(cron.after(at_ms), end_ms) == min(ms for ms in (*moments, end_ms) if ms > at_ms)
        if at_ms >= moments[0]:
            assert cron.newest(long_ago_ms, at_ms) == max(ms for ms in moments if ms <= at_ms)


def test_only_the_placeholders_are_filled():
    time = datetime(2025, 3, 1, 2, 30, tzinfo=UTC)
    kept = ['{"a": 1}', "${params.x}", r"\d{4}", 7]
    values = {"a": ["{table}_{time:%Y-%m}", "{time}"], "b": kept}
    assert fill(values, time, "n/t") == {"a": ["n/t_2025-03", "2025-03-01T02:30:00+00:00"], "b": kept}
