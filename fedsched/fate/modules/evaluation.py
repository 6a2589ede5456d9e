"""Translates FATE's module that measures a model's predictions."""

from fedsched.fate.rules import DATA_ROLES, Carried, Fixed, Module, noted

EVALUATION = Module(
    "Evaluation",
    "evaluation",
    DATA_ROLES,
    inputs=("data",),
    rules={
        "eval_type": Carried("binary", "eval_type", str.lower),
        "pos_label": Carried(1, "pos_label"),
        "run_clustering_arbiter_metric": Fixed(False),
        "unfold_multi_result": Fixed(False),
        **noted("", "every metric is always computed", metrics=None),
        # Constant tables among the attributes of the pipeline SDK's parameter class.
        **noted("", default_metrics=None, allowed_metrics=None),
    },
)


MODULES = (EVALUATION,)
