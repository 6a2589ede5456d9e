"""FATE's modules, with the parameters and defaults of FATE 1.11. To support one more, describe it here."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

from fedsched.fate.rules import Carried, Combined, Fixed, Given, Module, noted

_DATA_ROLES = ("guest", "host", "local")


def _table(given: Given) -> dict[str, Any]:
    if given["table.job_id"] is not None:
        output = "" if given["table.data_name"] is None else f".{given['table.data_name']}"
        return {"table": f"@{given['table.job_id']}/{given['table.component_name']}{output}"}
    keys = ("table.namespace", "table.name")
    written = [given.paths[key] for key in keys if key in given.paths]
    if not written:
        return {}
    parts = [
        given.conf.text(
            given.paths.get(key, (*written[0][:-1], key[6:])), given[key], f"the {key[6:]}, as text"
        )
        for key in keys
    ]
    return {} if None in parts else {"table": "/".join(map(str, parts))}


READER = Module(
    "Reader",
    "reader",
    _DATA_ROLES,
    inputs=(),
    rules={
        "table.name": Combined(None, "table"),
        "table.namespace": Combined(None),
        "table.job_id": Combined(None),
        "table.component_name": Combined(None),
        "table.data_name": Combined(None),
    },
    combine=_table,
)


def _label_and_filling(given: Given) -> dict[str, Any]:
    native: dict[str, Any] = {}
    if given.flag("with_label"):
        kind = given["label_type"]
        if kind in ("int64", "long", "float64"):
            kind = "float" if kind == "float64" else "int"
        native |= {"label": given["label_name"], "label_type": kind}
        if given["label_name"] is None:
            message = "with_label is true, but label_name is null."
            given.conf.fault(given.paths["label_name"], message, "Name the label's column.")
    if given.flag("missing_fill"):
        method = given["missing_fill_method"] or "designated"
        native["missing_fill"] = method.lower() if isinstance(method, str) else method
        if native["missing_fill"] == "designated":
            native["default_value"] = given["default_value"] or 0
    return native


DATA_TRANSFORM = Module(
    "DataTransform",
    "data_transform",
    _DATA_ROLES,
    inputs=("data", "model"),
    rules={
        "with_label": Combined(False),
        "label_name": Combined("y", "label"),
        "label_type": Combined("int", "label_type"),
        "missing_fill": Combined(False),
        "missing_fill_method": Combined(None, "missing_fill"),
        "default_value": Combined(0, "default_value"),
        "missing_impute": Fixed(None),
        "input_format": Fixed("dense"),
        "data_type": Fixed("float64", ("float",)),
        "exclusive_data_type": Fixed(None),
        "outlier_replace": Fixed(False),
        "with_match_id": Fixed(False),
        **noted("", "a table is split into columns when it is uploaded", delimitor=","),
        **noted("", "it only chooses how FATE stores rows", output_format="dense"),
        **noted("", "it is for tag input", tag_with_value=False, tag_value_delimitor=":"),
        **noted("", "it is for with_match_id", match_id_name="", match_id_index=0),
        **noted(
            "",
            "it is for outlier_replace",
            outlier_replace_method=None,
            outlier_impute=None,
            outlier_replace_value=0,
        ),
    },
    combine=_label_and_filling,
)

INTERSECTION = Module(
    "Intersection",
    "intersection",
    ("guest", "host"),
    inputs=("data",),
    rules={
        "only_output_key": Carried(False, "only_ids"),
        "sync_intersect_ids": Fixed(True),
        "join_method": Fixed("inner_join"),
        "new_sample_id": Fixed(False),
        "run_cache": Fixed(False),
        "cardinality_only": Fixed(False),
        "repeated_id_process": Fixed(False),
        "with_sample_id": Fixed(False),
        "allow_info_share": Fixed(False),
        "intersect_cache_param.use_cache": Fixed(False),
        **noted("intersect_cache_param", id_type="phone", encrypt_type="sha256"),
        **noted("", intersect_method="rsa", random_bit=128, join_role="guest", with_encode=False),
        **noted("", run_preprocess=False),
        **noted("", "it is for cardinality_only", sync_cardinality=False, cardinality_method="ecdh"),
        **noted("", "it is for new_sample_id", sample_id_generator="guest"),
        **noted("", "it is for repeated_id_process", repeated_id_owner="guest"),
        **noted("", "it is for allow_info_share", info_owner="guest"),
        **noted("encode_params", salt="", encode_method="none", base64=False),
        **noted("raw_params", use_hash=False, salt="", hash_method="none", base64=False, join_role="guest"),
        **noted("rsa_params", salt="", hash_method="sha256", final_hash_method="sha256", key_length=1024),
        **noted("rsa_params", split_calculation=False, random_base_fraction=None, random_bit=128),
        **noted("dh_params", salt="", hash_method="sha256", key_length=1024),
        **noted("ecdh_params", salt="", hash_method="sha256", curve="curve25519"),
        **noted(
            "intersect_preprocess_params",
            false_positive_rate=0.001,
            encrypt_method="rsa",
            hash_method="sha256",
            preprocess_method="sha256",
            preprocess_salt="",
            random_state=None,
            filter_owner="guest",
        ),
    },
    note="Intersection runs as elliptic-curve private set intersection, "
    "whatever method, hashes and key lengths the conf asks for.",
)

HETERO_LR = Module(
    "HeteroLR",
    "hetero_lr",
    ("guest", "host", "arbiter"),
    inputs=("train_data", "test_data", "model"),
    rules={
        "penalty": Carried("L2", "penalty", lambda text: None if text.lower() == "none" else text.upper()),
        "alpha": Carried(1.0, "alpha"),
        "optimizer": Carried("rmsprop", "optimizer", str.lower),
        "learning_rate": Carried(0.01, "learning_rate"),
        "decay": Carried(1, "decay"),
        "decay_sqrt": Carried(True, "decay_sqrt"),
        "max_iter": Carried(100, "max_iter"),
        "tol": Carried(0.0001, "tol"),
        "early_stop": Carried("diff", "early_stop", str.lower),
        "batch_size": Carried(-1, "batch_size"),
        "init_param.init_method": Carried("random_uniform", "init_method", str.lower),
        "init_param.random_seed": Carried(None, "seed"),
        "init_param.fit_intercept": Carried(True, "fit_intercept"),
        "init_param.init_const": Fixed(1),
        "predict_param.threshold": Carried(0.5, "threshold"),
        # FATE's default of 1024 bits is too weak to inherit.
        "encrypt_param.key_length": Carried(None, "key_length"),
        "encrypt_param.method": Fixed("Paillier", ("paillier",)),
        "shuffle": Fixed(True),
        "batch_strategy": Fixed("full"),
        "multi_class": Fixed("ovr"),
        "validation_freqs": Fixed(None),
        "early_stopping_rounds": Fixed(None),
        "cv_param.need_cv": Fixed(False),
        "stepwise_param.need_stepwise": Fixed(False),
        "callback_param.callbacks": Fixed(None),
        **noted("", "it is for the batch_strategy 'random'", masked_rate=5),
        **noted("", "it is for validation", metrics=["auc", "ks"], use_first_metric_only=False),
        **noted("", "it only tunes FATE's encryption", floating_point_precision=23),
        **noted(
            "encrypted_mode_calculator_param",
            "it only tunes FATE's encryption",
            mode="strict",
            re_encrypted_rate=1,
        ),
        **noted(
            "sqn_param",
            "it is for the optimizer 'sqn'",
            update_interval_L=3,
            memory_M=5,
            sample_size=5000,
            random_seed=None,
        ),
        **noted(
            "cv_param",
            "it is for cross-validation, which need_cv turns on",
            n_splits=5,
            mode="hetero",
            role="guest",
            shuffle=True,
            random_seed=1,
            output_fold_history=True,
            history_value_type="score",
        ),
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
        **noted(
            "callback_param",
            "it is for callbacks",
            validation_freqs=None,
            early_stopping_rounds=None,
            metrics=None,
            use_first_metric_only=False,
            save_freq=1,
        ),
    },
)

EVALUATION = Module(
    "Evaluation",
    "evaluation",
    _DATA_ROLES,
    inputs=("data",),
    rules={
        "eval_type": Carried("binary", "eval_type", str.lower),
        "pos_label": Carried(1, "pos_label"),
        "run_clustering_arbiter_metric": Fixed(False),
        "unfold_multi_result": Fixed(False),
        **noted("", "every metric is always computed", metrics=None),
    },
)

SUPPORTED: Mapping[str, Module] = MappingProxyType(
    {module.name: module for module in (READER, DATA_TRANSFORM, INTERSECTION, HETERO_LR, EVALUATION)}
)

# FATE's name for a module, to the component's.
MODULES: Mapping[str, str] = MappingProxyType({name: module.component for name, module in SUPPORTED.items()})

# The rest of FATE's own. Any other name is a user's component.
UNSUPPORTED = frozenset(
    {
        *("CacheLoader", "ColumnExpand", "DataIO", "DataStatistics", "FTL", "FeatureImputation"),
        *("FeatureScale", "FederatedSample", "FeldmanVerifiableSum", "HeteroDataSplit"),
        *("HeteroFastSecureBoost", "HeteroFeatureBinning", "HeteroFeatureSelection", "HeteroKmeans"),
        *("HeteroLinR", "HeteroNN", "HeteroPearson", "HeteroPoisson", "HeteroSSHELR", "HeteroSSHELinR"),
        *("HeteroSecureBoost", "HomoDataSplit", "HomoFeatureBinning", "HomoLR", "HomoNN"),
        *("HomoOneHotEncoder", "HomoSecureBoost", "LabelTransform", "LocalBaseline", "ModelLoader"),
        *("OneHotEncoder", "PSI", "PositiveUnlabeled", "SampleWeight", "Scorecard", "SecureAddExample"),
        *("SecureInformationRetrieval", "Union"),
    }
).difference(SUPPORTED)
