"""The demo's tables and job: a public data set, split as if two organisations had collected it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

CREDIT = (
    "Breast Cancer Wisconsin (Diagnostic), by Wolberg, Street and Mangasarian, "
    "from the UCI Machine Learning Repository, as shipped with scikit-learn"
)
LABEL = "malignant"
# Weak on purpose: the demo shows what a partner's columns add.
GUEST_FEATURES = ("mean_texture", "mean_symmetry", "mean_fractal_dimension", "smoothness_error")
_SEED = 0
_HELD_OUT_SHARE = 0.3
_UNSHARED_SHARE = 0.1  # Of the patients, at each party.


@dataclass(frozen=True)
class Split:
    """Each party's tables, by name."""

    guest: dict[str, pa.Table]
    host: dict[str, pa.Table]


def split() -> Split:
    data, random = load_breast_cancer(), np.random.default_rng(_SEED)
    features = {name.replace(" ", "_"): data.data[:, i] for i, name in enumerate(data.feature_names)}
    ids = [f"patient-{row:03}" for row in range(len(data.target))]
    whole = pa.table({"id": ids, LABEL: 1 - data.target, **features})
    at_guest = whole.select(["id", LABEL, *GUEST_FEATURES])
    at_host = whole.drop_columns([LABEL, *GUEST_FEATURES])

    held_out, train = np.split(random.permutation(len(ids)), [int(len(ids) * _HELD_OUT_SHARE)])
    tables = Split({}, {})
    for name, rows in (("demo/train", train), ("demo/held_out", held_out)):
        unshared = int(len(rows) * _UNSHARED_SHARE)
        tables.guest[name] = at_guest.take(random.permutation(rows[unshared:]))
        tables.host[name] = at_host.take(random.permutation(rows[:-unshared]))
    return tables


def guest_auc(tables: Split, held_out_ids: list[str]) -> float:
    """What the guest gets by itself: trained on all its own rows, and judged on the given ones."""
    train, held_out = tables.guest["demo/train"], tables.guest["demo/held_out"]
    held_out = held_out.filter(np.isin(held_out["id"].to_pylist(), held_out_ids))

    def matrix(table: pa.Table) -> Any:
        return np.column_stack([table[name].to_numpy() for name in GUEST_FEATURES])

    model = make_pipeline(StandardScaler(), LogisticRegression()).fit(matrix(train), train[LABEL].to_numpy())
    return float(roc_auc_score(held_out[LABEL].to_numpy(), model.decision_function(matrix(held_out))))


def job(guest: str, host: str, arbiter: str) -> dict[str, Any]:
    return {
        "name": "demo",
        "parties": {"guest": [guest], "host": [host], "arbiter": [arbiter]},
        "timeout": "10m",
        "steps": {
            "read": {"uses": "reader", "with": {"table": "demo/train"}},
            "read_held_out": {"uses": "reader", "with": {"table": "demo/held_out"}},
            "prepare": {
                "uses": "data_transform",
                "inputs": {"data": "read.data"},
                "with": {"standardize": True},
                "at": {"guest": {"label": LABEL}},
            },
            "prepare_held_out": {
                "uses": "data_transform",
                "inputs": {"data": "read_held_out.data", "model": "prepare.model"},
            },
            "align": {"uses": "intersection", "inputs": {"data": "prepare.data"}},
            "align_held_out": {"uses": "intersection", "inputs": {"data": "prepare_held_out.data"}},
            "train": {
                "uses": "hetero_lr",
                "inputs": {"train_data": "align.data", "test_data": "align_held_out.data"},
                "with": {"optimizer": "sgd", "learning_rate": 0.5, "max_iter": 6, "key_length": 2048},
            },
            "evaluate": {"uses": "evaluation", "roles": ["guest"], "inputs": {"data": "train.data"}},
        },
    }
