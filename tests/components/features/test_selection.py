import numpy as np
import pytest

from fedsched import StepError
from fedsched.components.features.hetero_feature_binning import hetero_feature_binning
from fedsched.components.features.hetero_feature_selection import hetero_feature_selection
from fedsched.components.learn.hetero_secure_boost import hetero_secure_boost
from fedsched.components.statistics.data_statistics import data_statistics
from tests.components.vertical import models_of, split, together
from tests.support.traffic import leaves

RANDOM = np.random.default_rng(2)
Y = RANDOM.integers(0, 2, 200)
# The columns tell the label apart in the order 3, 0, 4, 1, 6, and 2 and 5 are nearly constant.
X = RANDOM.normal(size=(200, 7)) + np.outer(Y, [1.8, 0.6, 0, 3, 1.2, 0, 0])
X[5:, [2, 5]] = 1
TABLES = split(X, Y, (3, 2, 2))


@pytest.fixture(scope="module")
def earlier():
    small = {"key_length": 1024, "bin_num": 4}
    steps = {
        "bins.model": together(hetero_feature_binning, {"data": TABLES}, small),
        "stats.model": together(data_statistics, {"data": TABLES}, {"statistics": ["stddev", "95%"]}),
        "trees.model": together(
            hetero_secure_boost, {"train_data": TABLES}, small | {"num_trees": 1, "max_depth": 1}
        ),
    }
    return [{step: results[party].model for step, results in steps.items()} for party in range(3)]


@pytest.fixture
def select(earlier):
    def select(*filters, tables=TABLES, at=None, on_message=None, **parameters):
        inputs, parameters = (
            {"data": tables, "isometric_model": earlier},
            {"filters": list(filters)} | parameters,
        )
        return together(hetero_feature_selection, inputs, parameters, at=at, on_message=on_message)

    return select


def kept(results):
    return [int(name[1:]) for r in results for name in r.outputs["data"].column_names if name[0] == "x"]


@pytest.mark.parametrize(
    ("filters", "expected"),
    [
        ([], [0, 1, 2, 3, 4, 5, 6]),
        ([{"drop": [0]}], [1, 2, 4, 6]),
        ([{"keep": [1]}], [1, 4, 6]),
        ([{"max_share": 0.9}], [0, 1, 3, 4, 6]),
        ([{"metric": "stddev", "threshold": 0.5}], [0, 1, 3, 4, 6]),
        ([{"metric": "95%", "top_k": 1, "take_high": False}], [2, 4, 5]),
        ([{"metric": "iv", "threshold": 0.15}], [0, 1, 3, 4, 6]),
        ([{"metric": "iv", "threshold": 0.15, "host_thresholds": [3, 0]}], [0, 1, 3, 5, 6]),
        ([{"metric": "iv", "top_k": 3}], [0, 3, 4, 6]),
        ([{"metric": "iv", "top_share": 0.2}], [0, 3, 6]),
        ([{"metric": "iv", "top_k": 1, "local_only": True}], [0, 3, 4, 5, 6]),
        ([{"drop": [0]}, {"metric": "iv", "top_k": 1}], [1, 4, 6]),
        ([{"metric": "feature_importance", "threshold": 1}], [0, 3, 5]),
    ],
)
def test_filters_apply_in_turn_and_leave_each_party_a_column(select, filters, expected):
    assert kept(select(*filters)) == expected


def test_only_the_chosen_columns_are_filtered(select):
    assert kept(select({"metric": "iv", "top_k": 1}, columns=[1, 2], skip_absent=True)) == [0, 3, 4, 5]


def test_the_guest_knows_a_hosts_columns_by_aliases_that_outlast_a_selection(select):
    sent = []
    tables = [result.outputs["data"] for result in select(at={"1": {"filters": [{"drop": [0]}]}})]
    results = select(
        {"metric": "iv", "threshold": 0.15},
        tables=tables,
        on_message=lambda *message: sent.append(message[-1]),
    )
    [report] = results[0].summary["filters"]
    assert list(report["values"])[3:] == ["host_1_x1", "host_2_x0", "host_2_x1"]
    assert (report["dropped"], report["dropped_at_hosts"]) == (["x2"], ["host_2_x0"])
    assert not {f"x{i}" for i in range(7)} & set(leaves(sent))
    assert kept(select(tables=tables, at={"1": {"filters": [{"keep": ["host_1_x1"]}]}})) == [0, 1, 2, 4, 5, 6]


@pytest.mark.parametrize(("merge", "expected"), [("max", [0]), ("min", [1]), ("average", [2])])
def test_the_information_values_of_several_classes_are_merged(merge, expected):
    ivs = {"x0": [9, 0, 0], "x1": [2, 2, 2], "x2": [6, 6, 1]}
    model = {"learner": "hetero_feature_binning", "columns": {name: {"iv": iv} for name, iv in ivs.items()}}
    inputs = {"data": TABLES[:1], "isometric_model": [model]}
    filters = [{"metric": "iv", "top_k": 1, "merge_classes": merge}]
    assert kept(together(hetero_feature_selection, inputs, {"filters": filters})) == expected


def test_a_prediction_keeps_the_same_columns(select):
    models = models_of(select({"metric": "iv", "top_k": 3}))
    results = together(hetero_feature_selection, {"data": split(X[:2] * 0, Y[:2], (3, 2, 2))}, {}, models)
    assert kept(results) == [0, 3, 4, 6]
    assert results[0].outputs["data"].column_names == ["id", "x0", "y"]


@pytest.mark.parametrize(
    ("rule", "at", "message"),
    [
        ({"metric": "mean", "threshold": 0}, None, "no mean .* data_statistics"),
        ({"metric": "iv"}, None, "exactly one of threshold"),
        ({"drop": [], "keep": []}, None, "exactly one of drop"),
        ({"drop": ["age"]}, None, "no feature 'age'"),
        ({"metric": "iv", "threshold": 0, "host_thresholds": [1]}, None, "each of the 2 hosts"),
        ({"metric": "iv", "top_k": 1}, {"2": {"filters": []}}, "same filters"),
    ],
)
def test_refusals(select, rule, at, message):
    with pytest.raises(StepError, match=message):
        select(rule, at=at)
