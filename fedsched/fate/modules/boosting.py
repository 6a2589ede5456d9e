"""Translates FATE's boosted trees."""

from typing import Any

from fedsched.core.spec.values import describe
from fedsched.fate.modules import learning
from fedsched.fate.rules import Carried, Combined, Fixed, Given, Module, noted

_REGRESSIONS = ("lse", "lae", "huber", "fair", "log_cosh")


def _objective(given: Given) -> dict[str, Any]:
    task, key = str(given["task_type"]).lower(), "objective_param.objective"
    if task not in ("classification", "regression"):
        given.conf.expected(given.paths["task_type"], given["task_type"], "classification or regression")
        return {}
    name, choices = str(given[key]).lower(), _REGRESSIONS if task == "regression" else ("cross_entropy",)
    path = given.paths.get(key) or given.paths.get("task_type", ())
    if name not in choices:
        message = f"HeteroSecureBoost's {key} is not supported as {describe(given[key])} for {task}."
        given.conf.fault(path, message, f"Choose among {', '.join(choices)}.")
        return {}
    if name not in ("huber", "fair"):
        return {"objective": name}
    if not isinstance(params := given["objective_param.params"], list) or not params:
        message = f"The objective {name} needs objective_param.params."
        given.conf.fault(path, message, "Give it a list of one positive number.")
        return {}
    return {"objective": name, "objective_scale": params[0]}


def _penalties(given: Given) -> dict[str, Any]:
    key = "tree_param.criterion_params"
    match given[key]:
        case [l2] | (int() | float() as l2):
            return {"l2": l2}
        case [l2, l1] | {"l2": l2, "l1": l1}:
            return {"l2": l2, "l1": l1}
    given.conf.expected(given.paths[key], given[key], "the L2 and L1 penalties, such as [0.1, 0]")
    return {}


def _combine(given: Given) -> dict[str, Any]:
    secure = given["complete_secure"] or 0
    native = {
        "start_from_prior": False,
        "quantiles": "upper",
        "tol": given["tol"] if given.flag("n_iter_no_change") else 0,
        "zero_as_missing": given.flag("use_missing") and given.flag("zero_as_missing"),
        "complete_secure": int(secure) if isinstance(secure, bool) else secure,
    }
    if given["random_seed"] is not None:
        native["seed"] = given["random_seed"]
    return (
        native
        | _objective(given)
        | _penalties(given)
        | learning.validation(given)
        | learning.cross_validation(given)
    )


SECURE_BOOST = Module(
    "HeteroSecureBoost",
    "hetero_secure_boost",
    ("guest", "host"),
    inputs=learning.INPUTS,
    rules={
        "task_type": Combined("classification"),
        "objective_param.objective": Combined("cross_entropy", "objective"),
        "objective_param.params": Combined(None, "objective_scale"),
        "num_trees": Carried(5, "num_trees"),
        "learning_rate": Carried(0.3, "learning_rate"),
        "bin_num": Carried(32, "bin_num"),
        "subsample_feature_rate": Carried(1.0, "subsample_feature_rate"),
        "random_seed": Combined(100, "seed"),
        "n_iter_no_change": Combined(True),
        "tol": Combined(0.0001, "tol"),
        "use_missing": Combined(False),
        "zero_as_missing": Combined(False, "zero_as_missing"),
        "complete_secure": Combined(False, "complete_secure"),
        "tree_param.criterion_method": Fixed("xgboost"),
        "tree_param.criterion_params": Combined([0.1, 0], "l2"),
        "tree_param.max_depth": Carried(3, "max_depth"),
        "tree_param.min_sample_split": Carried(2, "min_sample_split"),
        "tree_param.min_leaf_node": Carried(1, "min_leaf_rows"),
        "tree_param.min_child_weight": Carried(0, "min_child_weight"),
        "tree_param.min_impurity_split": Carried(0.001, "min_gain"),
        "tree_param.feature_importance_type": Carried("split", "importance", str.lower),
        **noted("tree_param", "it only tunes FATE's engines", max_split_nodes=65536, deterministic=False),
        **noted("tree_param", "the one outside tree_param counts", n_iter_no_change=True, tol=0.001),
        **noted("tree_param", "missing values always get a side", use_missing=False),
        "tree_param.zero_as_missing": Fixed(False),
        "run_goss": Fixed(False),
        "boosting_strategy": Fixed("std"),
        "work_mode": Fixed(None, ("std",)),
        "multi_mode": Fixed("single_output"),
        "EINI_inference": Fixed(False),
        **learning.PREDICTION,
        **learning.ENCRYPTION,
        **learning.CROSS_VALIDATION,
        **learning.CALLBACKS,
        **noted("", "quantiles are exact here", binning_error=0.0001),
        **noted("", "sums are always packed", cipher_compress=0, cipher_compress_error=None),
        **noted("", "it only tunes FATE's engines", sparse_optimization=False, new_ver=True),
        **noted("", "it is for run_goss", top_rate=0.2, other_rate=0.1),
        **noted("", "it is for another boosting_strategy", tree_num_per_party=1, guest_depth=2, host_depth=3),
        **noted("", "it is for EINI_inference", EINI_random_mask=False, EINI_complexity_check=False),
    },
    combine=_combine,
)

MODULES = (SECURE_BOOST,)
