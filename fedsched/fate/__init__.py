"""Translates FATE's DSL and conf, version 2, into a job spec."""

from fedsched.fate.deployment import deployed_job
from fedsched.fate.dsl import refuse_unsupported
from fedsched.fate.modules import MODULES
from fedsched.fate.prediction import Prediction, model_id, read_prediction
from fedsched.fate.training import translate

__all__ = [
    "MODULES",
    "Prediction",
    "deployed_job",
    "model_id",
    "read_prediction",
    "refuse_unsupported",
    "translate",
]
