"""Translates FATE's feature selection. Each filter method becomes one or more of the component's filters."""

from collections.abc import Iterator
from typing import Any

from fedsched.fate.modules.binning import chosen_columns
from fedsched.fate.rules import Combined, Given, Module, Rule, noted

_METHODS = (
    *("manually", "iv_filter", "statistic_filter", "hetero_sbt_filter", "percentage_value", "unique_value"),
    *("iv_value_thres", "iv_percentile", "iv_top_k", "coefficient_of_variation_value_thres", "outlier_cols"),
)
_FILTER_TYPES = (("threshold", "threshold"), ("top_k", "top_k"), ("top_percentile", "top_share"))
_COMMON_KEYS = ("metrics", "filter_type", "take_high", "threshold", "host_thresholds", "select_federated")
Filter = dict[str, Any]


def _group(group: str, **defaults: Any) -> dict[str, Rule]:
    return {f"{group}.{key}": Combined(default) for key, default in defaults.items()}


def _common(metric: str, threshold: float = 1, take_high: bool = True) -> dict[str, Any]:
    return dict(zip(_COMMON_KEYS, (metric, "threshold", take_high, threshold, None, True), strict=True))


def _manual(given: Given) -> Iterator[Filter]:
    drop = chosen_columns(given, "manually_param.filter_out_indexes", "manually_param.filter_out_names")
    keep = chosen_columns(given, "manually_param.left_col_indexes", "manually_param.left_col_names")
    if drop and keep:
        path = next(path for key, path in given.paths.items() if key.startswith("manually_param."))
        message = "manually_param has both columns to filter out and columns to leave."
        given.conf.fault(path[:-1], message, "Give only one of the two.")
    elif drop or keep:
        yield {"drop": drop} if drop else {"keep": keep}


def _by_metrics(given: Given, group: str) -> Iterator[Filter]:
    """Any value in the group may be a list, with an entry for each metric."""
    values = {key.partition(".")[2]: given[key] for key in given.module.rules if key.startswith(f"{group}.")}
    if group == "statistic_param":
        given.unused("each party filters its own columns by `threshold`", f"{group}.host_thresholds")
    hosts = values["host_thresholds"]
    if isinstance(hosts, list) and not any(isinstance(entry, list) for entry in hosts):
        values["host_thresholds"] = [hosts] if hosts else None
    listed = {key: value if isinstance(value, list) else [value] for key, value in values.items()}
    count = max(map(len, listed.values()))
    for key, entries in listed.items():
        if len(entries) not in (1, count):
            given.conf.expected(given.paths[f"{group}.{key}"], entries, f"one value, or a list of {count}")
            return
    for index in range(count):
        entry = {key: entries[index % len(entries)] for key, entries in listed.items()}
        if not (rule := dict(_FILTER_TYPES).get(str(entry["filter_type"]).lower())):
            what = "threshold, top_k or top_percentile"
            given.conf.expected(given.paths[f"{group}.filter_type"], entry["filter_type"], what)
            return
        made = {
            "metric": str(entry["metrics"]).lower(),
            rule: entry["threshold"],
            "take_high": entry["take_high"],
        }
        if group != "statistic_param":
            made |= _reach(
                not entry["select_federated"], entry["host_thresholds"] if rule == "threshold" else None
            )
        if "mul_class_merge_type" in entry:
            made["merge_classes"] = str(entry["mul_class_merge_type"]).lower()
        yield made


def _reach(local_only: bool, host_thresholds: Any = None) -> Filter:
    if local_only:
        return {"local_only": True}
    return {"host_thresholds": host_thresholds} if host_thresholds else {}


def _filters(given: Given, method: Any) -> Iterator[Filter]:
    match method:
        case "manually":
            yield from _manual(given)
        case "iv_filter" | "statistic_filter" | "hetero_sbt_filter":
            yield from _by_metrics(given, method.removeprefix("hetero_").replace("_filter", "_param"))
        case "percentage_value":
            yield {"max_share": given["percentage_value_param.upper_pct"]}
        case "unique_value":
            yield {"metric": "stddev", "threshold": given["unique_param.eps"]}
        case "iv_value_thres":
            reach = _reach(given.flag("iv_value_param.local_only"), given["iv_value_param.host_thresholds"])
            yield {"metric": "iv", "threshold": given["iv_value_param.value_threshold"]} | reach
        case "iv_percentile":
            reach = _reach(given.flag("iv_percentile_param.local_only"))
            yield {"metric": "iv", "top_share": given["iv_percentile_param.percentile_threshold"]} | reach
        case "iv_top_k":
            reach = _reach(given.flag("iv_top_k_param.local_only"))
            yield {"metric": "iv", "top_k": given["iv_top_k_param.k"]} | reach
        case "coefficient_of_variation_value_thres":
            yield {
                "metric": "coefficient_of_variance",
                "threshold": given["variance_coe_param.value_threshold"],
            }
        case "outlier_cols":
            share, limit = given["outlier_param.percentile"], given["outlier_param.upper_threshold"]
            if type(share) in (int, float) and 0 <= share <= 1:
                yield {"metric": f"{int(round(share * 100, 9))}%", "threshold": limit, "take_high": False}
            else:
                given.conf.expected(given.paths["outlier_param.percentile"], share, "a number from 0 to 1")
        case _:
            given.check_among("filter_methods", [method], _METHODS)


def _combine(given: Given) -> dict[str, Any]:
    methods = given["filter_methods"] or ["manually"]
    methods = [
        m.lower() if isinstance(m, str) else m for m in (methods if isinstance(methods, list) else [methods])
    ]
    return {
        "filters": [made for method in methods for made in _filters(given, method)],
        "columns": chosen_columns(given, "select_col_indexes", "select_names"),
        "skip_absent": True,
    }


SELECTION = Module(
    "HeteroFeatureSelection",
    "hetero_feature_selection",
    ("guest", "host"),
    inputs=("data", "isometric_model", "model"),
    rules={
        "filter_methods": Combined(None, "filters"),
        "select_col_indexes": Combined(-1, "columns"),
        "select_names": Combined(None),
        **noted("", "an alias is understood wherever a name is", use_anonymous=False),
        **_group("manually_param", filter_out_indexes=None, filter_out_names=None),
        **_group("manually_param", left_col_indexes=None, left_col_names=None),
        **_group("iv_param", **_common("iv"), mul_class_merge_type="average"),
        **_group("statistic_param", **_common("mean")),
        **_group("sbt_param", **_common("feature_importance")),
        **_group("percentage_value_param", upper_pct=1.0),
        **_group("unique_param", eps=1e-5),
        **_group("iv_value_param", value_threshold=0.0, host_thresholds=None, local_only=False),
        **_group("iv_percentile_param", percentile_threshold=1.0, local_only=False),
        **_group("iv_top_k_param", k=10, local_only=False),
        **_group("variance_coe_param", value_threshold=1.0),
        **_group("outlier_param", percentile=1.0, upper_threshold=1.0),
        **noted("psi_param", "it is for psi_filter", **_common("psi", take_high=False)),
        **noted("vif_param", "it is for vif_filter", **_common("vif", 5.0, take_high=False)),
        **noted(
            "correlation_param",
            "it is for correlation_filter",
            sort_metric="iv",
            threshold=0.1,
            select_federated=True,
        ),
    },
    combine=_combine,
)

MODULES = (SELECTION,)
