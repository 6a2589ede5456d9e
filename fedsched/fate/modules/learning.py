"""Translates the parameters that FATE's learners share: cross-validation, callbacks, prediction, encryption."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Annotated, Any

from pydantic import Field

from fedsched.core.jobfile.schema import Shape
from fedsched.core.spec.values import describe
from fedsched.fate.rules import Carried, Combined, Fixed, Given, Rule, noted

INPUTS = ("train_data", "validate_data", "test_data", "model")

PREDICTION: Mapping[str, Rule] = MappingProxyType({"predict_param.threshold": Carried(0.5, "threshold")})

ENCRYPTION: Mapping[str, Rule] = MappingProxyType(
    {
        # FATE's default of 1024 bits is too weak to inherit.
        "encrypt_param.key_length": Carried(None, "key_length"),
        "encrypt_param.method": Fixed("Paillier"),
        **noted(
            "encrypted_mode_calculator_param",
            "it only tunes FATE's encryption",
            mode="strict",
            re_encrypted_rate=1,
        ),
    }
)

# Read by `cross_validation`.
CROSS_VALIDATION: Mapping[str, Rule] = MappingProxyType(
    {
        "cv_param.need_cv": Combined(False, "cv"),
        "cv_param.n_splits": Combined(5),
        "cv_param.shuffle": Combined(True),
        "cv_param.random_seed": Combined(1),
        "cv_param.output_fold_history": Combined(True),
        "cv_param.history_value_type": Combined("score"),
        **noted("cv_param", "as in FATE, the module's and the task's own count", mode="hetero", role="guest"),
    }
)

_FOLDS = Shape(Annotated[int, Field(ge=2, le=100)])
_VALIDATION_KEYS = ("validation_freqs", "early_stopping_rounds", "metrics", "use_first_metric_only")

# Read by `validation`. The keys at the top are the older spelling of those in the group.
CALLBACKS: Mapping[str, Rule] = MappingProxyType(
    {
        "callback_param.callbacks": Combined(None, "validation"),
        **{prefix + key: Combined(None) for prefix in ("callback_param.", "") for key in _VALIDATION_KEYS},
        **noted("callback_param", "only the finished model is kept for other jobs", save_freq=1),
    }
)

_CALLBACK_NAMES = ("EarlyStopping", "PerformanceEvaluate", "ModelCheckpoint")
_METRIC_ALIASES = (
    *(("l1", "mean_absolute_error"), ("mae", "mean_absolute_error")),
    *(("regression_l1", "mean_absolute_error"), ("l2", "mean_squared_error")),
    *(("mse", "mean_squared_error"), ("regression_l2", "mean_squared_error")),
    *(("l2_root", "root_mean_squared_error"), ("rmse", "root_mean_squared_error")),
    *(("r2", "r2_score"), ("acc", "accuracy")),
)
_CLASS_METRICS = ("auc", "ks", "precision", "recall", "accuracy")
_REGRESSION_METRICS = (
    *("explained_variance", "r2_score", "mean_absolute_error", "median_absolute_error"),
    *("mean_squared_error", "root_mean_squared_error"),
)


def cross_validation(given: Given) -> dict[str, Any]:
    """The component's parameter `cv`, if the conf asks for it."""
    if not given.flag("cv_param.need_cv"):
        return {}
    history = given.flag("cv_param.output_fold_history")
    if history and (kind := given["cv_param.history_value_type"]) not in ("score", "SCORE", None):
        message = f"{given.module.name}'s cv_param.history_value_type is not supported as {describe(kind)}."
        given.conf.fault(given.paths["cv_param.history_value_type"], message, "Set it to 'score'.")
    settings = {
        "folds": given.conf.read(
            given.paths.get("cv_param.n_splits", ()), given["cv_param.n_splits"], _FOLDS
        ),
        "shuffle": given.flag("cv_param.shuffle"),
        "seed": given["cv_param.random_seed"],
        "output_rows": history,
    }
    return {"cv": {key: value for key, value in settings.items() if value is not None}}


def validation(given: Given) -> dict[str, Any]:
    """The component's parameter `validation`, if the conf asks for it."""
    callbacks = _callbacks(given)
    if given["callback_param.validation_freqs"] and not callbacks & {"EarlyStopping", "PerformanceEvaluate"}:
        message = "validation_freqs has no effect without the callback EarlyStopping or PerformanceEvaluate."
        given.conf.note(given.paths["callback_param.validation_freqs"], message)
        return {}
    prefix = "callback_param." if given["callback_param.validation_freqs"] else ""
    if not given[f"{prefix}validation_freqs"]:
        for key in ("callback_param.early_stopping_rounds", "early_stopping_rounds"):
            if given[key]:
                message = "early_stopping_rounds needs validation_freqs beside it."
                given.conf.fault(given.paths[key], message, "Set that to 1 to validate in every iteration.")
        return {}
    settings = {
        "every": given[f"{prefix}validation_freqs"],
        "patience": given[f"{prefix}early_stopping_rounds"],
        "metrics": _metrics(given, f"{prefix}metrics"),
        "first_metric_only": given.flag(f"{prefix}use_first_metric_only"),
    }
    return {"validation": {key: value for key, value in settings.items() if value}}


def _callbacks(given: Given) -> set[str]:
    key = "callback_param.callbacks"
    names = _listed(given[key])
    given.check_among(key, names, _CALLBACK_NAMES)
    if "ModelCheckpoint" in names:
        message = "ModelCheckpoint has no effect: only the finished model is kept for other jobs."
        given.conf.note(given.paths[key], message)
    return {name for name in _CALLBACK_NAMES if name in names}


def _metrics(given: Given, key: str) -> list[str]:
    aliases, known = dict(_METRIC_ALIASES), (*_CLASS_METRICS, *_REGRESSION_METRICS)
    names = [aliases.get(name, name) for name in (str(name).lower() for name in _listed(given[key]))]
    given.check_among(key, names, known)
    # FATE's default for logistic regression, which is sent for any number of classes.
    return [] if names == ["auc", "ks"] else [name for name in names if name in known]


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]
