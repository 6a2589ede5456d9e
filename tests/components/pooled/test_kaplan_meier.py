import numpy as np
import pytest

from fedsched import StepError, Terms
from fedsched.components.pooled.kaplan_meier import kaplan_meier
from tests.components.pooled.cohort import POOLED, SITES, frame, study


def curves(times, sites=SITES, **options):
    return study(kaplan_meier, sites, time="months", event="died", times=times, **options)


@pytest.mark.parametrize(
    ("by", "times", "options"),
    [
        ("treated", [6, 12, 24], {}),
        ("stage", list(range(1, 25)), {}),
        ("stage", [0, 5, 900], {"terms": Terms(min_rows=0)}),
    ],
)
def test_it_equals_lifelines_on_the_grid_that_the_floors_allow(by, times, options):
    from lifelines import KaplanMeierFitter
    from lifelines.statistics import multivariate_logrank_test

    result = curves(times, by=by, **options)
    grid = np.unique(frame(result).time)
    assert sorted([*grid, *result.summary["merged_times"]]) == times
    assert (len(grid) < len(times)) == bool(result.warnings) == (len(times) > 3)
    rounded = grid[np.minimum(np.searchsorted(grid, POOLED.months), len(grid) - 1)]
    died = POOLED.died * (POOLED.months <= grid[-1])
    for group, curve in frame(result).groupby("group"):
        rows = POOLED[by].astype(str) == group
        fitted = KaplanMeierFitter().fit(rounded[rows], died[rows], timeline=grid)
        expected = np.column_stack([fitted.survival_function_, fitted.confidence_interval_])
        np.testing.assert_allclose(curve[["survival", "ci_low", "ci_high"]], expected, atol=1e-9)
    test = multivariate_logrank_test(rounded, POOLED[by], died)
    expected = {"statistic": test.test_statistic, "df": test.degrees_of_freedom, "p_value": test.p_value}
    assert result.summary["log_rank"] == pytest.approx(expected, rel=1e-9)


def test_a_fine_grid_shows_no_small_cell():
    result = curves(list(np.arange(0.5, 15, 0.5)), SITES[:1])
    counts = frame(result)[["events", "censored"]].to_numpy()
    assert len(counts) > 5
    assert (counts[counts > 0] >= 10).all()
    assert result.summary["log_rank"] is None


def test_a_later_job_cannot_move_a_time_past_one_row():
    spent, months = {}, SITES[0].months
    next_row = float(months[months > 12].min())
    for times, kept in [([12], [12]), ([next_row, 24], [24]), ([12, 24], [12, 24])]:
        assert list(frame(curves(times, SITES[:1], spent=spent)).time) == kept
    assert list(frame(curves([next_row], SITES[:1], spent=spent, terms=Terms(exact=True))).time) == [next_row]


@pytest.mark.parametrize(
    ("change", "options", "reason"),
    [
        ({}, {"by": "id"}, "of a group has fewer than 10"),
        ({"died": 2}, {}, "must be 1 for an event"),
        ({"months": -1}, {}, "must not be negative"),
        ({"months": 99}, {}, "Each of `times` would leave"),
    ],
)
def test_mistakes_are_explained(change, options, reason):
    with pytest.raises(StepError, match=reason):
        curves([12], [SITES[0].assign(**change)], **options)
