"""Trains and scores the model on one site's rows."""

import csv
from functools import cache
from pathlib import Path

import numpy as np
from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp

app = ClientApp()


@cache
def read(path, features, label):
    with Path(path).open(newline="", encoding="utf-8") as file:
        rows = np.array([[float(row[name]) for name in (*features, label)] for row in csv.DictReader(file)])
    return rows[:, :-1], rows[:, -1]


def load(context):
    """The site's table if it has one, or else made-up rows. The last column of `x` is for the intercept."""
    features = tuple(context.run_config["features"].split(","))
    if path := context.node_config.get("data-path"):
        x, y = read(path, features, context.run_config["label"])
    else:
        site = context.node_config["partition-id"]
        random = np.random.default_rng([context.run_config["seed"], site])
        x = random.normal(size=(200 + 100 * site, len(features)))
        y = (x @ np.linspace(2, -1, len(features)) + random.logistic(size=len(x)) > 0).astype(float)
    return np.column_stack([(x - x.mean(axis=0)) / x.std(axis=0), np.ones(len(x))]), y


def loss(weights, x, y):
    return float(np.mean(np.logaddexp(0, x @ weights) - y * (x @ weights)))


@app.train()
def train(message: Message, context: Context) -> Message:
    x, y = load(context)
    (weights,) = message.content["arrays"].to_numpy_ndarrays()
    for _ in range(5):
        errors = 1 / (1 + np.exp(-x @ weights)) - y
        weights = weights - context.run_config["learning-rate"] * x.T @ errors / len(y)
    metrics = MetricRecord({"loss": loss(weights, x, y), "num-examples": len(y)})
    return Message(RecordDict({"arrays": ArrayRecord([weights]), "metrics": metrics}), reply_to=message)


@app.evaluate()
def evaluate(message: Message, context: Context) -> Message:
    x, y = load(context)
    (weights,) = message.content["arrays"].to_numpy_ndarrays()
    metrics = MetricRecord({"accuracy": float(np.mean((x @ weights > 0) == y)), "num-examples": len(y)})
    return Message(RecordDict({"metrics": metrics}), reply_to=message)
