import numpy as np
import pyarrow as pa
import pytest

from fedsched import Terms
from fedsched.components.pooled import cells
from fedsched.components.pooled.pooled_statistics import pooled_statistics
from tests.components.pooled.cohort import POOLED, SITES, frame, study

ONE, ROW = SITES[0], np.arange(len(SITES[0]))


def described(sites=SITES, **options):
    rows = frame(study(pooled_statistics, sites, **options)).fillna({"group": "", "level": ""})
    return rows.set_index(["group", "column", "level"]).sort_index()


def test_figures_are_those_of_the_pooled_rows():
    found = described(columns=["age"], categories=["stage"], by="treated")
    assert not found.withheld.any()
    for group, rows in [("", POOLED), *((str(key), rows) for key, rows in POOLED.groupby("treated"))]:
        age = found.loc[group, "age", ""]
        assert list(age[["count", "mean", "stddev"]]) == pytest.approx(
            [len(rows), rows.age.mean(), rows.age.std()]
        )
        assert abs((rows.age <= age["25%"]).sum() - len(rows) / 4) <= 10 * len(SITES)
        assert dict(found.loc[group, "stage"]["count"]) == dict(rows.stage.value_counts())


def test_quantiles_are_exact_without_floors_and_never_a_rows_value_with_them():
    shares, names = [0.0001, 0.5, 0.9999], ["0.01%", "50%", "99.99%"]
    exact = described(columns=["age", "visits"], quantiles=shares, terms=Terms(min_rows=0))[names]
    expected = np.quantile(POOLED[["age", "visits"]], shares, axis=0, method="inverted_cdf").T
    np.testing.assert_allclose(exact, expected, rtol=1e-7)
    blurred = described([ONE], columns=["age"], quantiles=shares)
    assert blurred["99.99%"].item() == pytest.approx(ONE.age.nlargest(10).mean())


def test_a_rare_level_is_not_named_and_a_second_one_hides_it():
    seen, site = [], ONE.assign(stage=ONE.stage.where(ROW > 0, "rare"))
    found = described([site, SITES[1]], columns=["age"], by="stage", on_message=lambda *m: seen.append(m[3]))
    assert "rare" not in repr(seen)
    second = site.stage.value_counts().index[2]
    assert set(found[found.withheld].index) == {("", "stage", ""), ("", "stage", second), (second, "age", "")}
    assert found[found.withheld].drop(columns="withheld").isna().all(axis=None)


def test_the_mean_of_a_flag_does_not_give_a_withheld_count_away():
    site = ONE.assign(flag=np.where(ONE.stage == "I", ONE.stage.eq("I").idxmax() == ROW, ONE.died))
    found = described([site], columns=["flag"], categories=["flag"], by="stage")
    hidden = found[found.withheld].reset_index().groupby("group")["level"].agg(list)
    assert list(hidden) == [["", "0", "1"]] * 2
    assert "I" in hidden


@pytest.mark.parametrize("seed", range(4))
def test_the_margins_leave_every_withheld_cell_open(seed):
    random = np.random.default_rng(seed)
    for _ in range(50):
        drawn = [random.choice(4, 200, p=random.dirichlet(np.ones(4))) for _ in range(2)]
        rows, columns = (cells.Grouping.of(pa.chunked_array([each]), 10) for each in drawn)
        counts, hidden = cells.cross(rows, columns, 10)
        assert (hidden == cells.cross(columns, rows, 10)[1].T).all()
        assert not cells.small(counts[~hidden], 10).any()
        rest = counts * hidden
        down, across = rest.sum(axis=1, keepdims=True), rest.sum(axis=0)
        widths = np.minimum(down, across) - np.maximum(down + across - rest.sum(), 0)
        assert (widths[hidden] >= 10).all()
