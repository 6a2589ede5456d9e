"""FATE's binning, selection and boosting parameters."""

import pytest

from fedsched.components.features.hetero_feature_binning import hetero_feature_binning
from fedsched.components.features.hetero_feature_selection import hetero_feature_selection
from fedsched.components.learn.hetero_secure_boost import hetero_secure_boost
from fedsched.fate import translate

BINNING, SELECTION, BOOSTING = "HeteroFeatureBinning", "HeteroFeatureSelection", "HeteroSecureBoost"
COMPONENTS = {
    BINNING: hetero_feature_binning,
    SELECTION: hetero_feature_selection,
    BOOSTING: hetero_secure_boost,
}


def draft_of(module, parameters):
    conf = {
        "dsl_version": 2,
        "initiator": {"role": "guest", "party_id": 1},
        "role": {"guest": [1], "host": [2]},
        "component_parameters": {"common": {"step": parameters}},
    }
    return translate({"components": {"step": {"module": module}}}, conf)


def native(module, **parameters):
    draft = draft_of(module, parameters)
    assert draft.faults == []
    values = draft.spec.parameters("step", "guest", "1")
    COMPONENTS[module].bind(values, "guest")
    return values


def test_binning():
    values = native(
        BINNING,
        bin_indexes=[0],
        bin_names=["age"],
        split_points_by_index={"2": [0, 1, 9]},
        optimal_binning_param={"max_bin": None, "adjustment_factor": None},  # The SDK sends these.
        transform_param={"transform_type": None},
    )
    assert (values["columns"], values["cuts_by_position"]) == ([0, "age"], {"2": [0, 1]})
    assert (values["transform"], values["transform_columns"]) == (None, None)


def test_boosting():
    values = native(
        BOOSTING,
        task_type="regression",
        objective_param={"objective": "huber", "params": [2.0]},
        tree_param={"criterion_params": {"l1": 1, "l2": 3}},
        n_iter_no_change=False,
        zero_as_missing=True,
        complete_secure=True,
    )
    expected = {"objective": "huber", "objective_scale": 2, "l1": 1, "l2": 3, "tol": 0, "complete_secure": 1}
    assert values.items() >= (expected | {"zero_as_missing": False}).items()


def test_selection_makes_a_filter_of_each_metric_in_order():
    values = native(
        SELECTION,
        filter_methods=["outlier_cols", "manually", "iv_filter"],
        outlier_param={"percentile": 0.29, "upper_threshold": 2},
        manually_param={"left_col_indexes": [1], "left_col_names": ["age"], "filter_out_names": []},
        iv_param={
            "metrics": ["iv", "iv"],
            "filter_type": ["threshold", "top_percentile"],
            "threshold": [2, 0.9],
            "host_thresholds": [[1], None],
            "select_federated": [True, False],
            "mul_class_merge_type": "max",
        },
    )
    iv = {"metric": "iv", "take_high": True, "merge_classes": "max"}
    assert values["filters"] == [
        {"metric": "29%", "threshold": 2, "take_high": False},
        {"keep": [1, "age"]},
        iv | {"threshold": 2, "host_thresholds": [1]},
        iv | {"top_share": 0.9, "local_only": True},
    ]


@pytest.mark.parametrize(
    ("module", "parameters", "key"),
    [
        (BOOSTING, {"run_goss": True}, "run_goss"),
        (BOOSTING, {"boosting_strategy": "mix"}, "boosting_strategy"),
        (BOOSTING, {"multi_mode": "multi_output"}, "multi_mode"),
        (BOOSTING, {"task_type": "regression", "objective_param": {"objective": "tweedie"}}, "objective"),
        (BOOSTING, {"task_type": "regression"}, "task_type"),
        (BOOSTING, {"tree_param": {"criterion_params": "l2"}}, "criterion_params"),
        (BINNING, {"bin_indexes": "all"}, "bin_indexes"),
        (BINNING, {"split_points_by_col_name": {"age": []}}, "age"),
        (SELECTION, {"filter_methods": ["vif_filter"]}, "filter_methods"),
        (
            SELECTION,
            {"manually_param": {"filter_out_indexes": [0], "left_col_indexes": [1]}},
            "manually_param",
        ),
        (SELECTION, {"filter_methods": ["iv_filter"], "iv_param": {"filter_type": "best"}}, "filter_type"),
    ],
)
def test_what_is_not_supported_is_refused_by_name(module, parameters, key):
    [fault] = draft_of(module, parameters).faults
    assert fault.key.endswith(key)
