"""Logistic regression where the guest holds the labels and every party some of the features."""

import json
import math
from typing import Annotated, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field

from fedsched import Context, KeyLength, StepError, component
from fedsched.components import tables
from fedsched.components.alignment import require_aligned
from fedsched.components.linear import vertical
from fedsched.components.linear.optimizers import (
    InitMethod,
    Method,
    Optimizer,
    Penalty,
    Vector,
    initial_weights,
)
from fedsched.components.linear.stopping import EarlyStop, Stopping
from fedsched.components.star import Star

NotNegative = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Model = dict[str, Any]

# To second order, log(1 + exp(−s·z)) is log 2 − ½ + 2·(z/4 − s/2)², for a label s of ±1.
CURVATURE = 0.25
LOSS_OFFSET = math.log(2) - 0.5


def _check(parameters: dict[str, Any]) -> None:
    if parameters.get("batch_size") == 0:
        raise ValueError("batch_size must be a number of rows, or -1 for all of them")


@component(
    "hetero_lr",
    inputs=["train_data", "test_data", "model"],
    outputs=["data"],
    roles=["guest", "host", "arbiter"],
    required_roles=["guest"],
    agree=[
        "penalty",
        "alpha",
        "optimizer",
        "learning_rate",
        "decay",
        "decay_sqrt",
        "max_iter",
        "tol",
        "early_stop",
        "batch_size",
    ],
    talks=[("guest", "host"), ("guest", "arbiter")],
    check=_check,
)
def hetero_lr(
    ctx: Context,
    penalty: Penalty = "L2",
    alpha: NotNegative = 0.01,
    optimizer: Method = "rmsprop",
    learning_rate: Annotated[float, Field(gt=0, allow_inf_nan=False)] = 0.15,
    decay: NotNegative = 1.0,
    decay_sqrt: bool = True,
    max_iter: Annotated[int, Field(ge=1)] = 30,
    tol: NotNegative = 1e-4,
    early_stop: EarlyStop = "diff",
    batch_size: Annotated[int, Field(ge=-1)] = -1,
    init_method: InitMethod = "zeros",
    seed: Annotated[int, Field(ge=0)] | None = None,
    fit_intercept: bool = True,
    threshold: Annotated[float, Field(ge=0, le=1)] = 0.5,
    key_length: KeyLength = 2048,
) -> None:
    """Trains a logistic regression on columns that stay with their parties, and scores rows with it."""
    stopping = Stopping(ctx, early_stop, tol)
    if ctx.role == "arbiter":
        stopping.arbitrate()
        return
    star = Star(ctx)
    model = _given_model(ctx)
    data = _aligned_inputs(ctx, star, has_model=model is not None)

    history: dict[str, Any] = {}
    if "train" in data:
        table = data["train"]
        if table.num_rows == 0:
            raise StepError(
                "There are no rows to train on. If they come from an intersection, the parties have no id "
                "in common: check that all use the same kind of id, written the same way."
            )
        names = tables.feature_names(table) if model is None else list(model["weights"])
        features = _features(table, names)
        classes, targets = _targets(table) if star.is_guest else (None, None)
        intercepts = int(star.is_guest and fit_intercept)
        features = np.column_stack([features, np.ones((table.num_rows, intercepts))])
        random = np.random.default_rng(None if seed is None else [seed, star.me])
        if model is None:
            weights = initial_weights(init_method, features.shape[1], random)
        else:
            weights = np.array([*model["weights"].values(), *[model.get("intercept", 0.0)] * intercepts])
        alphas = np.array([alpha] * len(names) + [0.0] * intercepts)
        weights, history = vertical.train(
            ctx,
            star,
            vertical.Objective(CURVATURE, LOSS_OFFSET, features, targets),
            weights,
            vertical.agree_batches(star, table.num_rows, batch_size, random),
            Optimizer(optimizer, learning_rate, decay, decay_sqrt, penalty, alphas),
            stopping,
            max_iter,
            key_length,
        )
        model = {"weights": dict(zip(names, weights[: len(names)].tolist(), strict=True))}
        if star.is_guest:
            model |= {"intercept": float(weights[-1]) if intercepts else 0.0, "classes": classes}
    assert model is not None

    scored = [_score(star, model, table, row_type, threshold) for row_type, table in data.items()]
    if star.is_guest:
        stopping.dismiss_arbiter()
        ctx.output("data", pa.concat_tables(scored, promote_options="permissive"))
    if not ctx.predicting:
        ctx.save_model(model)
        ctx.summary(model | history)


def _given_model(ctx: Context) -> Model | None:
    model = ctx.model if ctx.predicting else ctx.input("model")
    if model is not None and not (isinstance(model, dict) and "weights" in model):
        raise StepError("The input 'model' is not a hetero_lr step's. Wire it to such a step's model.")
    return model


def _aligned_inputs(ctx: Context, star: Star, has_model: bool) -> dict[str, pa.Table]:
    """This party's tables, by the type that their rows get in the output."""
    given = [name for name in ("train_data", "test_data") if ctx.input(name) is not None]
    if "train_data" not in given and not (given and has_model):
        raise StepError(
            f"The {ctx.role} needs the input 'train_data', or both 'model' and 'test_data'. "
            f"Wire them to steps that the {ctx.role} also runs."
        )
    if (at_guest := star.announce("inputs", given)) != given:
        raise StepError(
            f"The guest has the inputs {at_guest}, but this host has {given}. "
            "Run the steps that make them at both roles."
        )
    types = {given[0]: "predict"} if ctx.predicting else {name: name.removesuffix("_data") for name in given}
    data = {}
    for name, row_type in types.items():
        data[row_type] = tables.table_input(ctx, name)
        require_aligned(star, data[row_type], repr(name))
    return data


def _features(table: pa.Table, names: list[str]) -> Vector:
    tables.require_columns(table, names, "The model was trained on a table that had it.")
    return tables.matrix(table, names)


def _targets(table: pa.Table) -> tuple[list[Any], Vector]:
    """The two label values, smaller first, and each row's label as ±½."""
    name = tables.marked(table, tables.LABEL)
    if name is None:
        raise StepError("The guest's table has no label. Set `label` for the guest in data_transform.")
    if pc.any(pc.is_null(table[name], nan_is_null=True)).as_py():
        raise StepError(f"The label column {name!r} has missing values. Label those rows, or remove them.")
    classes = sorted(table[name].unique().to_pylist())
    if len(classes) != 2:
        found = "only one value" if len(classes) == 1 else "more than two values"
        raise StepError(f"The label column {name!r} has {found} in the training rows. It needs exactly two.")
    return classes, pc.equal(table[name], classes[1]).to_numpy() - 0.5


def _score(star: Star, model: Model, table: pa.Table, row_type: str, threshold: float) -> pa.Table | None:
    """The scored rows, at the guest."""
    partial = _features(table, list(model["weights"])) @ np.array(list(model["weights"].values()))
    partials = star.gather("partial_scores", partial)
    if not star.is_guest:
        return None
    scores = np.exp(-np.logaddexp(0, -(np.sum(partials, axis=0) + model["intercept"])))
    label = tables.marked(table, tables.LABEL)
    columns = {
        "id": tables.ids(table).cast(pa.string()),
        **({"label": table[label]} if label else {}),
        "score": scores,
        "prediction": pa.array(model["classes"]).take((scores > threshold).astype(np.int8)),
        "type": pa.repeat(row_type, table.num_rows),
    }
    marks = {
        tables.ID: "id",
        tables.LABEL: label and "label",
        tables.POSITIVE: json.dumps(model["classes"][1]),
    }
    return tables.with_marks(pa.table(columns), marks)
