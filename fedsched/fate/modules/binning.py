"""Translates FATE's feature binning."""

from typing import Any

from fedsched.core.spec.values import describe
from fedsched.fate.modules.learning import ENCRYPTION
from fedsched.fate.rules import Carried, Combined, Given, Module, noted

_OPTIMAL = (
    ("metric_method", "iv", "metric"),
    ("min_bin_pct", 0.05, "min_bin_pct"),
    ("max_bin_pct", 1.0, "max_bin_pct"),
    ("mixture", True, "mixture"),
    ("init_bucket_method", "quantile", "init_method"),
    ("init_bin_nums", 1000, "init_bin_num"),
)


def chosen_columns(given: Given, indexes: str, names: str) -> list[Any] | None:
    """The columns that a pair of FATE's parameters choose together, or None for all."""
    if given[indexes] == -1:
        return None
    columns = []
    for key, kind, what in ((indexes, int, "positions from 0"), (names, str, "column names")):
        listed = [] if given[key] is None else given[key]
        if isinstance(listed, list) and all(type(item) is kind for item in listed):
            columns += listed
        else:
            given.conf.expected(given.paths[key], listed, f"a list of {what}")
    return columns


def _cuts(given: Given, key: str) -> dict[str, list[Any]]:
    """FATE's last split point is the top of the last bin, which also takes any higher value."""
    cuts = {}
    for column, points in given.conf.mapping(given.paths.get(key, ()), given[key], "lists by column").items():
        if isinstance(points, list) and points and all(type(point) in (int, float) for point in points):
            cuts[str(column)] = sorted(points)[:-1]
        else:
            message = f"The split points of {describe(column)} must be a list of numbers."
            given.conf.fault((*given.paths[key], column), message, "End it with the column's highest value.")
    return cuts


def _combine(given: Given) -> dict[str, Any]:
    native: dict[str, Any] = {
        "columns": chosen_columns(given, "bin_indexes", "bin_names"),
        "category_columns": chosen_columns(given, "category_indexes", "category_names"),
        "transform_columns": chosen_columns(
            given, "transform_param.transform_cols", "transform_param.transform_names"
        ),
        "cuts_by_name": _cuts(given, "split_points_by_col_name"),
        "cuts_by_position": _cuts(given, "split_points_by_index"),
        "skip_absent": True,
        "quantiles": "upper",
    }
    if native["category_columns"] is None:
        given.conf.expected(given.paths["category_indexes"], -1, "a list of positions from 0")
        native["category_columns"] = []
    if str(given["method"]).lower() == "optimal":
        values = {name: given[f"optimal_binning_param.{key}"] for key, _, name in _OPTIMAL}
        native["optimal"] = {name: v.lower() if isinstance(v, str) else v for name, v in values.items()}
    return native


BINNING = Module(
    "HeteroFeatureBinning",
    "hetero_feature_binning",
    ("guest", "host"),
    inputs=("data", "model"),
    rules={
        "method": Carried("quantile", "method", str.lower),
        "bin_num": Carried(10, "bin_num"),
        "bin_indexes": Combined(-1, "columns"),
        "bin_names": Combined(None),
        "category_indexes": Combined(None, "category_columns"),
        "category_names": Combined(None),
        "split_points_by_col_name": Combined(None, "cuts_by_name"),
        "split_points_by_index": Combined(None, "cuts_by_position"),
        **{f"optimal_binning_param.{key}": Combined(default, "optimal") for key, default, _ in _OPTIMAL},
        **noted(
            "optimal_binning_param",
            "as in FATE, bin_num and adjustment_factor count",
            max_bin=None,
            adjustment_factor=None,
        ),
        "adjustment_factor": Carried(0.5, "adjustment_factor"),
        "transform_param.transform_type": Carried("bin_num", "transform", str.lower),
        "transform_param.transform_cols": Combined(-1, "transform_columns"),
        "transform_param.transform_names": Combined(None),
        "local_only": Carried(False, "local_only"),
        "skip_static": Carried(False, "skip_iv"),
        **{key: rule for key, rule in ENCRYPTION.items() if key.startswith("encrypt_param.")},
        **noted("", "quantiles are exact here", compress_thres=10000, head_size=10000, error=0.0001),
    },
    combine=_combine,
)

MODULES = (BINNING,)
