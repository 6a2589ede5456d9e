"""Seeded data for the linear models, and training on it without servers."""

import numpy as np
import pyarrow as pa
import pyarrow.csv

from fedsched.components.learn.hetero_lr import hetero_lr
from fedsched.components.learn.homo_lr import homo_lr
from fedsched.testing import run

GUEST = ("guest", "0")
ROWS = 60
RANDOM = np.random.default_rng(1)
X = RANDOM.normal(size=(ROWS, 7))
Y = (X @ RANDOM.normal(size=7) + RANDOM.normal(size=ROWS) > 0.5) * 1
COLUMNS = {0: [range(7)], 1: [range(2), range(2, 7)], 2: [range(2), range(2, 4), range(4, 7)]}
# Plain gradient descent on the columns as they are, as in FATE. test_defaults.py covers the defaults.
DESCENT = {"max_iter": 4, "learning_rate": 0.15, "standardize": False}


def split(hosts=1, labels=Y):
    ids = [f"row-{row}" for row in range(ROWS)]
    guest, *rest = (pa.table({"id": ids} | {f"x{i}": X[:, i] for i in part}) for part in COLUMNS[hosts])
    return [
        guest.append_column("y", pa.array(labels)).replace_schema_metadata({"fedsched.label": "y"}),
        *rest,
    ]


def learn(
    tables=None,
    *,
    learner=hetero_lr,
    arbiter=None,
    more=None,
    models=None,
    on_message=None,
    at=None,
    cores=1,
    **parameters,
):
    count = len(tables or more["test_data"])
    seats = [GUEST, *(("host", str(index)) for index in range(1, count))]
    wired = ({"train_data": tables} if tables else {}) | (more or {})
    parties = {"guest": ["0"], "host": range(1, count), "arbiter": [arbiter] if arbiter else []}
    return run(
        learner,
        {role: ids for role, ids in parties.items() if ids},
        inputs={seat: {name: each[i] for name, each in wired.items()} for i, seat in enumerate(seats)},
        parameters=DESCENT
        | ({"calibrate": False} if learner is hetero_lr else {})
        | ({} if learner is homo_lr else {"key_length": 1024})
        | parameters,
        models=models and dict(zip(seats, models, strict=True)),
        on_message=on_message,
        at=at,
        cores=cores,
    )


def models_of(results):
    return [result.model for (role, _), result in results.items() if role != "arbiter"]


def weights_of(results):
    return [w for model in models_of(results) for w in model["weights"].values()] + [
        results[GUEST].model["intercept"]
    ]


KINDS = np.array(["ant", "bee", "cod"])[X[:, [0, 3, 6]].argmax(axis=1)]
POOLED = np.column_stack([X, np.ones(ROWS)])


def series(result, name):
    return {metric.iteration: metric.value for metric in result.metrics if metric.name == name}
