"""Translates FATE's modules that encode categories, fill in values and recode labels."""

from dataclasses import replace
from typing import Any

from fedsched.fate.modules.features import chosen_columns
from fedsched.fate.rules import DATA_ROLES, Carried, Combined, Given, Module, noted


def _one_hot(given: Given) -> dict[str, Any]:
    chosen = chosen_columns(given, "transform_col_indexes", "transform_col_names")
    return {"method": "one_hot", "other_level": False, **chosen}


ONE_HOT_ENCODER = Module(
    "OneHotEncoder",
    "encode",
    DATA_ROLES,
    inputs=("data", "model"),
    rules={
        "transform_col_indexes": Combined(-1, "column_indexes"),
        "transform_col_names": Combined([], "columns"),
    },
    combine=_one_hot,
)

HOMO_ONE_HOT_ENCODER = replace(
    ONE_HOT_ENCODER,
    name="HomoOneHotEncoder",
    rules={**ONE_HOT_ENCODER.rules, "need_alignment": Carried(True, "pooled")},
)


def _imputing(given: Given) -> dict[str, Any]:
    key = "col_missing_fill_method"
    by_column = given.conf.mapping(given.paths.get(key, ()), given[key] or {}, "a method for each column")
    method = given["missing_fill_method"] or (None if by_column else "designated")
    return {
        "missing_fill": method and str(method).lower(),
        "column_fills": {name: str(each).lower() for name, each in by_column.items()},
        "default_value": given["default_value"] or 0,
        "missing_values": given["missing_impute"] or [],
    }


FEATURE_IMPUTATION = Module(
    "FeatureImputation",
    "data_transform",
    DATA_ROLES,
    inputs=("data", "model"),
    rules={
        "missing_fill_method": Combined(None, "missing_fill"),
        "col_missing_fill_method": Combined(None, "column_fills"),
        "default_value": Combined(0, "default_value"),
        "missing_impute": Combined(None, "missing_values"),
    },
    combine=_imputing,
)

LABEL_TRANSFORM = Module(
    "LabelTransform",
    "label_transform",
    DATA_ROLES,
    inputs=("data", "model"),
    rules={
        "label_encoder": Carried(None, "mapping"),
        **noted("", "the label column's type says what the keys of label_encoder are", label_list=None),
    },
)


MODULES = (ONE_HOT_ENCODER, HOMO_ONE_HOT_ENCODER, FEATURE_IMPUTATION, LABEL_TRANSFORM)
