"""Translates FATE's modules that scale, describe, split and stack tables, and its toy example."""

from dataclasses import replace
from typing import Any

from fedsched.fate.rules import DATA_ROLES, Carried, Combined, Given, Module, noted


def chosen_columns(given: Given, indexes: str, names: str) -> dict[str, Any]:
    """FATE passes over names that a party lacks, so that one list under `common` serves all."""
    if given[indexes] != -1:
        return {"column_indexes": given[indexes] or [], "columns": given[names] or [], "skip_absent": True}
    if given[names]:
        message = f"As in FATE, {names} has no effect while {indexes} is -1, which means every column."
        given.conf.note(given.paths[names], message, f"Set {indexes} to [].")
    return {}


def _scaling(given: Given) -> dict[str, Any]:
    native = chosen_columns(given, "scale_col_indexes", "scale_names") | {"clip": True}
    method, mode = (str(given[key]).lower() for key in ("method", "mode"))
    if given["method"] is None:  # FATE then leaves the table as it is.
        return {"columns": []}
    if method in ("standard_scale", "min_max_scale"):
        native["method"] = method.removesuffix("_scale")
    else:
        given.conf.expected(given.paths["method"], given["method"], "'standard_scale' or 'min_max_scale'")
    if mode in ("normal", "cap"):
        native["limits"] = "quantiles" if mode == "cap" else "values"
    else:
        given.conf.expected(given.paths["mode"], given["mode"], "'normal' or 'cap'")
    return native


FEATURE_SCALE = Module(
    "FeatureScale",
    "feature_scale",
    DATA_ROLES,
    inputs=("data", "model"),
    rules={
        "method": Combined("standard_scale", "method"),
        "mode": Combined("normal", "limits"),
        "scale_col_indexes": Combined(-1, "column_indexes"),
        "scale_names": Combined([], "columns"),
        "feat_lower": Carried(None, "lower"),
        "feat_upper": Carried(None, "upper"),
        "with_mean": Carried(True, "with_mean"),
        "with_std": Carried(True, "with_std"),
    },
    combine=_scaling,
)


def _statistics(given: Given) -> dict[str, Any]:
    wanted = given["statistics"]
    wanted = [wanted] if isinstance(wanted, str) else wanted
    if isinstance(wanted, list) and "summary" not in wanted:
        wanted = [*wanted, "summary"]  # FATE always computes these too, and filters rely on them.
    return {
        "statistics": wanted,
        "missing_values": given["abnormal_list"] or [],
        **chosen_columns(given, "column_indexes", "column_names"),
    }


DATA_STATISTICS = Module(
    "DataStatistics",
    "data_statistics",
    DATA_ROLES,
    inputs=("data",),
    rules={
        "statistics": Combined("summary", "statistics"),
        "column_indexes": Combined(-1, "column_indexes"),
        "column_names": Combined([], "columns"),
        "abnormal_list": Combined([], "missing_values"),
        "bias": Carried(True, "bias"),
        **noted("", "quantiles are exact", quantile_error=0.0001),
    },
    combine=_statistics,
)

HOMO_DATA_SPLIT = Module(
    "HomoDataSplit",
    "homo_data_split",
    DATA_ROLES,
    inputs=("data",),
    outputs=("train_data", "validate_data", "test_data"),
    rules={
        "train_size": Carried(None, "train_size"),
        "validate_size": Carried(None, "validate_size"),
        "test_size": Carried(None, "test_size"),
        "stratified": Carried(False, "stratified"),
        "split_points": Carried(None, "split_points"),
        "shuffle": Carried(True, "shuffle"),
        "random_state": Carried(None, "seed"),
    },
)

HETERO_DATA_SPLIT = replace(
    HOMO_DATA_SPLIT, name="HeteroDataSplit", component="hetero_data_split", roles=("guest", "host")
)

UNION = Module(
    "Union",
    "union",
    DATA_ROLES,
    inputs=("data",),
    rules={
        "keep_duplicate": Carried(False, "keep_duplicate"),
        "allow_missing": Carried(False, "allow_missing"),
    },
)

SECURE_ADD_EXAMPLE = Module(
    "SecureAddExample",
    "secure_add",
    ("guest", "host"),
    inputs=(),
    outputs=(),
    rules={
        "data_num": Carried(1000, "count"),
        **noted("", "it only tunes FATE's engines", partition=1),
        **noted("", "the shares are random, and the sum does not depend on them", seed=None),
    },
)


MODULES = (FEATURE_SCALE, DATA_STATISTICS, HETERO_DATA_SPLIT, HOMO_DATA_SPLIT, UNION, SECURE_ADD_EXAMPLE)
