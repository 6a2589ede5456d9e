"""Binning and selection on ties, lopsided, constant, empty and text columns."""

import numpy as np
import pyarrow as pa
import pytest

from fedsched import Terms
from fedsched.components.features.binning import cuts
from fedsched.components.features.hetero_feature_binning import hetero_feature_binning
from fedsched.components.features.hetero_feature_selection import hetero_feature_selection
from fedsched.core.terms import UNRESTRICTED
from tests.components.vertical import models_of, split, together

BOTH_TERMS = pytest.mark.parametrize("terms", [UNRESTRICTED, Terms()], ids=["unrestricted", "plain"])


def binned(tables, models=None, terms=UNRESTRICTED, on_message=None, **parameters):
    parameters |= {"key_length": 1024}
    return together(
        hetero_feature_binning, {"data": tables}, parameters, models, terms=terms, on_message=on_message
    )


@pytest.mark.parametrize("seed", range(20))
def test_a_mirrored_or_rescaled_column_has_the_same_bins(seed):
    random = np.random.default_rng(seed)
    values = random.choice(random.normal(size=12), random.integers(20, 300), p=random.dirichlet([0.3] * 12))
    bins = int(random.integers(2, 12))
    plain, mirrored, tiny = (
        cuts.assign(each, cuts.quantile(each, bins, "nearest"))
        for each in (values, -1e300 * values, 1e-300 * values)
    )
    assert list(plain) == list(mirrored.max() - mirrored) == list(tiny)
    assert 1 < len(np.bincount(plain)) <= bins
    assert np.bincount(plain).all()


@pytest.mark.parametrize("rule", ["nearest", "upper"])
def test_cuts_are_numpys_quantiles_and_a_column_with_one_value_or_none_has_no_cut(rule):
    values = np.random.default_rng(0).lognormal(size=200)
    expected = np.quantile(values, np.arange(1, 8) / 8, method="inverted_cdf")
    assert list(cuts.quantile(values, 8, rule)) == list(expected)
    assert cuts.quantile(np.arange(1.0, 101), 100, rule)[6] == 7
    for flat in (np.ones(9), np.full(9, np.nan)):
        assert len(cuts.quantile(flat, 4, rule)) == len(cuts.bucket(flat, 4)) == 0


@pytest.mark.parametrize(("low", "width"), [(0, 3), (-7, 1), (11, 7)])
@pytest.mark.parametrize("exponent", [-1, -30, 306])
def test_a_value_on_a_buckets_edge_is_in_the_bin_below(low, width, exponent):
    values = np.array([float(f"{low + width * step}e{exponent}") for step in range(11)])
    assert list(cuts.assign(values, cuts.bucket(values, 10))) == [0, *range(10)]


@BOTH_TERMS
@pytest.mark.parametrize("quantiles", ["nearest", "upper"])
def test_a_lopsided_flag_tells_as_much_as_its_mirror_image(terms, quantiles):
    flag = (np.arange(1000) >= 30) * 1
    [guest] = binned(split(np.column_stack([flag, 1 - flag]), flag, [2]), terms=terms, quantiles=quantiles)
    events, others = np.array([0.5, 970.5]) / 970, np.array([30.5, 0.5]) / 30
    iv = ((events - others) * np.log(events / others)).sum()
    assert dict(guest.summary["iv"]) == pytest.approx({"x0": iv, "x1": iv})


@BOTH_TERMS
def test_text_categories_are_binned_and_stay_with_their_party(terms):
    random, sent = np.random.default_rng(0), []
    codes = random.integers(3, size=200)
    y = (random.random(200) < 0.2 + 0.3 * codes) * 1
    numeric = split(np.column_stack([codes, codes]), y, [1, 1])
    text = pa.array(
        [[["Bern", " bern"], ["Oslo", "OSLO"], ["Rome", "rome "]][c][i % 2] for i, c in enumerate(codes)]
    )
    tables = [table.set_column(1, table.column_names[1], text) for table in numeric]
    results = binned(
        tables, terms=terms, category_columns=[0], on_message=lambda *message: sent.append(message)
    )
    assert [result.outputs["data"].column(1).to_pylist() for result in results] == [list(codes)] * 2
    assert (
        dict(results[0].summary["iv"])["x0"]
        == dict(binned(numeric[:1], category_columns=[0])[0].summary["iv"])["x0"]
    )
    assert "oslo" not in repr([sent, [result.summary for result in results]]).lower()
    new = [table[:3].set_column(1, table.column_names[1], [["ROME", "Lima", None]]) for table in tables]
    assert binned(new, models_of(results))[1].outputs["data"]["x1"].to_pylist() == [2, 3, 3]


@BOTH_TERMS
@pytest.mark.parametrize("rule", [{"drop": ["x0"]}, {"keep": []}, {"max_share": 0.5}])
def test_a_filters_only_candidate_is_dropped(terms, rule):
    tables = split(np.column_stack([np.ones(120), np.arange(120)]), np.arange(120) % 2, [2])
    [result] = together(
        hetero_feature_selection, {"data": tables}, {"columns": ["x0"], "filters": [rule]}, terms=terms
    )
    assert result.outputs["data"].column_names == ["id", "x1", "y"]


def test_a_listed_column_is_dropped_even_if_it_is_the_last():
    tables = split(np.ones((9, 1)), np.arange(9) % 2, [1])
    [result] = together(hetero_feature_selection, {"data": tables}, {"filters": [{"drop": ["x0"]}]})
    assert result.summary["dropped"] == ["x0"]
