"""The demo's tables and job: a public data set, split as if two organisations had collected it."""

from dataclasses import dataclass
from importlib.resources import files
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

CREDIT = (
    "Breast Cancer Wisconsin (Diagnostic), by Wolberg, Street and Mangasarian, "
    "from the UCI Machine Learning Repository, under CC BY 4.0"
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


def patients() -> pa.Table:
    """The whole data set: the label and 30 measurements. breast_cancer.txt has its source and licence."""
    return pyarrow.csv.read_csv(str(files("fedsched.cli.trial") / "breast_cancer.csv.gz"))


def split() -> Split:
    data, random = patients(), np.random.default_rng(_SEED)
    ids = [f"patient-{row:03}" for row in range(len(data))]
    whole = data.add_column(0, "id", [ids])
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
    """The AUC, on the given rows, of a logistic regression on all the guest's own training rows."""
    train, held_out = tables.guest["demo/train"], tables.guest["demo/held_out"]
    held_out = held_out.filter(np.isin(held_out["id"].to_pylist(), held_out_ids))

    x, x_held_out = (np.column_stack(table.select(GUEST_FEATURES).columns) for table in (train, held_out))
    mean, deviation = x.mean(axis=0), x.std(axis=0)
    scores = (
        (x_held_out - mean) / deviation @ _logistic_weights((x - mean) / deviation, train[LABEL].to_numpy())
    )
    positive = held_out[LABEL].to_numpy() == 1
    return float(np.mean(np.sign(scores[positive, None] - scores[~positive]) + 1) / 2)


def _logistic_weights(x: Any, y: Any) -> Any:
    """Fits by Newton's method, with an L2 penalty of 1 on all but the intercept, which is not returned."""
    penalty = np.diag([1.0] * x.shape[1] + [0.0])
    x, weights = np.column_stack([x, np.ones(len(x))]), np.zeros(len(penalty))
    for _ in range(20):
        p = 1 / (1 + np.exp(-x @ weights))
        weights -= np.linalg.solve(x.T * (p * (1 - p)) @ x + penalty, x.T @ (p - y) + penalty @ weights)
    return weights[:-1]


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
                "with": {"key_length": 2048},
            },
            "evaluate": {"uses": "evaluation", "roles": ["guest"], "inputs": {"data": "train.data"}},
        },
    }
