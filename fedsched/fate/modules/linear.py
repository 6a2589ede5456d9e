"""Translates FATE's linear models."""

from dataclasses import replace
from typing import Any

from fedsched.fate.modules import learning
from fedsched.fate.rules import Carried, Fixed, Given, Module, Rule, noted

_ROLES = ("guest", "host", "arbiter")


def _descent(optimizer: str, max_iter: int) -> dict[str, Rule]:
    return {
        "penalty": Carried("L2", "penalty", lambda text: None if text.lower() == "none" else text.upper()),
        "alpha": Carried(1.0, "alpha"),
        "optimizer": Carried(optimizer, "optimizer", str.lower),
        "learning_rate": Carried(0.01, "learning_rate"),
        "decay": Carried(1, "decay"),
        "decay_sqrt": Carried(True, "decay_sqrt"),
        "max_iter": Carried(max_iter, "max_iter"),
        "tol": Carried(0.0001, "tol"),
        "early_stop": Carried("diff", "early_stop", str.lower),
        "batch_size": Carried(-1, "batch_size"),
        "init_param.init_method": Carried("random_uniform", "init_method", str.lower),
        "init_param.random_seed": Carried(None, "seed"),
        "init_param.fit_intercept": Carried(True, "fit_intercept"),
        **noted("init_param", "init_const is for the init_method 'const'", init_const=1),
        **learning.CROSS_VALIDATION,
        **learning.CALLBACKS,
        "batch_strategy": Fixed("full"),
        "stepwise_param.need_stepwise": Fixed(False),
        **noted("", "rows are always put into batches at random", shuffle=True),
        **noted("", "it is for the batch_strategy 'random'", masked_rate=5),
        **noted("", "it only tunes FATE's encryption", floating_point_precision=23),
        **noted(
            "stepwise_param",
            "it is for stepwise selection, which need_stepwise turns on",
            score_name="AIC",
            mode="hetero",
            role="guest",
            direction="both",
            max_step=10,
            nvmin=2,
            nvmax=None,
        ),
    }


def _hetero() -> dict[str, Rule]:
    quasi_newton = {"update_interval_L": 3, "memory_M": 5, "sample_size": 5000, "random_seed": None}
    return {**learning.ENCRYPTION, **noted("sqn_param", "it is for the optimizer 'sqn'", **quasi_newton)}


def _logistic() -> dict[str, Rule]:
    return {**_descent("rmsprop", 100), **learning.PREDICTION, "multi_class": Fixed("ovr")}


def _groups(given: Given) -> dict[str, Any]:
    # FATE trains on the columns as they are.
    return learning.cross_validation(given) | learning.validation(given) | {"standardize": False}


def _hetero_groups(given: Given) -> dict[str, Any]:
    # In a warm start, FATE's max_iter and decay count the given model's iterations too.
    return _groups(given) | {"continue_count": True}


def _hetero_lr_groups(given: Given) -> dict[str, Any]:
    return _hetero_groups(given) | {"calibrate": False}


HETERO_LR = Module(
    "HeteroLR", "hetero_lr", _ROLES, learning.INPUTS, _logistic() | _hetero(), _hetero_lr_groups
)

HETERO_LINR = Module(
    "HeteroLinR",
    "hetero_linr",
    _ROLES,
    learning.INPUTS,
    rules=_descent("sgd", 20)
    | _hetero()
    | noted("predict_param", "a regression has no threshold", threshold=0.5),
    combine=_hetero_groups,
)

HOMO_LR = Module(
    "HomoLR",
    "homo_lr",
    _ROLES,
    learning.INPUTS,
    rules={
        **_logistic(),
        "aggregate_iters": Carried(1, "aggregate_iters"),
        **noted(
            "encrypt_param", "updates are hidden by masks, not encrypted", method="Paillier", key_length=1024
        ),
    },
    combine=_groups,
)


def _secret_shared(module: Module, name: str, reveals_always: bool) -> Module:
    """FATE's SSHE modules fit the same models as its others, by another protocol."""
    note = (
        f"{name} runs as {module.component}, whose protocol differs: it uses Paillier encryption and no secret "
        "sharing, and each party sees the weights of its own columns in every iteration."
    )
    rules: dict[str, Rule] = {
        **module.rules,
        "optimizer": Carried("sgd", "optimizer", str.lower),
        "reveal_strategy": Fixed("respectively"),  # The other strategy keeps a host's weights secret from it.
        **noted("", "each party always sees its own weights", reveal_every_iter=reveals_always),
        **noted("", "it only tunes FATE's secret sharing", use_mix_rand=True),
    }
    return replace(module, name=name, rules=rules, note=note)


MODULES = (
    HETERO_LR,
    HETERO_LINR,
    HOMO_LR,
    _secret_shared(HETERO_LR, "HeteroSSHELR", True),
    _secret_shared(HETERO_LINR, "HeteroSSHELinR", False),
)
