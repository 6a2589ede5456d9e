"""Gradient-boosted trees where the guest holds the labels and every party some of the features."""

import math
from typing import Annotated, Any, Literal

import pyarrow as pa
from pydantic import Field, NonNegativeInt, PositiveInt

from fedsched import Context, KeyLength, Reveal, component
from fedsched.components import tables
from fedsched.components.communicator import Communicator
from fedsched.components.features.binning.cuts import Rule
from fedsched.components.features.binning.noise import Noise
from fedsched.components.learn import held_out, inputs, labels, scores
from fedsched.components.learn.boosting import objectives, training
from fedsched.components.learn.boosting.growing import Limits
from fedsched.components.learn.folds import CrossValidation, cross_validate
from fedsched.components.learn.linear.disclosure import require_classes
from fedsched.components.learn.validation import Validation
from fedsched.components.parameters import Fraction, NotNegative, Positive

# From a rare class's log-odds, a Newton step would overshoot by far.
LOG_ODDS_STEP_MAX = 2.0
_SIDES = "which side of each split on your columns each row is on"
_NODES = "which rows share a node of a tree, and so are alike in your columns or labels"


def _check(parameters: dict[str, Any]) -> None:
    if validation := parameters["validation"]:
        of_classes = {"auc", "ks", "precision", "recall", "accuracy"}
        for name in validation.metrics:
            if (name in of_classes) != (parameters["objective"] == "cross_entropy"):
                raise ValueError(f"The metric {name} does not suit the objective {parameters['objective']}")


@component(
    training.NAME,
    inputs=inputs.INPUTS,
    outputs=["data"],
    roles=["guest", "host"],
    required_roles=["guest"],
    agree=["num_trees", "max_depth", "complete_secure", "importance", "validation", "cv"],
    talks=[("guest", "host")],
    check=_check,
    reveals={
        "guest": [
            Reveal("rows", _SIDES, of=("host",)),
            Reveal(
                "rows",
                "exact sums that can give the rows' order in each of your columns",
                of=("host",),
                predicting=False,
            ),
        ],
        "host": Reveal("rows", _NODES),
    },
    shows=(),  # The loss and the metrics are exact, and the importances hold columns' names.
)
def hetero_secure_boost(
    ctx: Context,
    *,
    objective: objectives.Name = "cross_entropy",
    objective_scale: Positive | None = None,
    start_from_prior: bool = True,
    num_trees: PositiveInt = 5,
    learning_rate: Positive = 0.3,
    max_depth: Annotated[int, Field(ge=1, le=32)] = 3,
    bin_num: Annotated[int, Field(ge=2, le=10_000)] = 32,
    quantiles: Rule = "nearest",
    l2: NotNegative = 0.1,
    l1: NotNegative = 0.0,
    min_sample_split: PositiveInt = 2,
    min_leaf_rows: PositiveInt = 1,
    min_child_weight: NotNegative = 0.0,
    min_gain: NotNegative = 1e-3,
    subsample_feature_rate: Annotated[float, Field(gt=0, le=1)] = 1.0,
    seed: NonNegativeInt = 100,
    tol: NotNegative = 1e-4,
    zero_as_missing: bool = False,
    complete_secure: NonNegativeInt = 0,
    importance: Literal["split", "gain"] = "split",
    threshold: Fraction = 0.5,
    validation: Validation | None = None,
    cv: CrossValidation | None = None,
    key_length: KeyLength = 2048,
) -> None:
    """Trains boosted trees for classes or a number, on columns that stay with their parties, and scores rows."""
    comm = Communicator(ctx)
    comm.terms.require("rows", _NODES if comm.is_guest else _SIDES)
    model = inputs.given_model(ctx, training.NAME)
    training.require_one_model(comm, model)
    data = inputs.aligned_tables(ctx, comm, has_model=model is not None)
    if "train" in data:
        rows = data["train"].num_rows
        comm.terms.require_rows(rows, "The table to train on")
        if not (comm.hosts or ctx.terms.rows):
            # A partner that does not run this step still sees whether it fails on the rows that it chose.
            Noise.charge(ctx.terms, data["train"], sums=1, rows=rows)
            ctx.terms.require_rows(rows, "The table to train on")
            if objective == "cross_entropy":
                require_classes(ctx.terms, data["train"])
        max_leaf = LOG_ODDS_STEP_MAX if objective == "cross_entropy" and start_from_prior else math.inf
        trainer = training.Trainer(
            ctx,
            comm,
            objectives.Objective(objective, objective_scale),
            Limits(max_depth, l2, l1, min_sample_split, min_leaf_rows, min_child_weight, min_gain, max_leaf),
            rounds=num_trees,
            learning_rate=learning_rate,
            bin_num=bin_num,
            feature_rate=subsample_feature_rate,
            seed=seed,
            tol=tol,
            zero_as_missing=zero_as_missing,
            guest_rounds=complete_secure,
            threshold=threshold,
            validation=validation,
            key_length=key_length,
            quantiles=quantiles,
            from_prior=start_from_prior,
        )
        if cv:

            def fit_and_score(fold: int, parts: dict[str, pa.Table]) -> dict[str, pa.Table]:
                ctx.progress(fold / cv.folds)
                return training.score(comm, trainer.fit(parts, model, fold)[0], parts, threshold)

            cross_validate(ctx, comm, cv, data["train"], fit_and_score)
            return
        if validation:
            validation.require_rows(data)
        if comm.is_guest:
            own = labels.classes_of(data["train"]) if objective == "cross_entropy" and not model else None
            data = held_out.checked(ctx, data, model["classes"] if model else own, threshold)
        model, history = trainer.fit(data, model)
        ranking = training.importance(comm, model, tables.feature_names(data["train"]), importance)
        model |= ranking
        ctx.summary({"trees": len(model["trees"])} | history | ranking)
    elif model and comm.is_guest:
        data = held_out.checked(ctx, data, model["classes"], threshold)
    assert model is not None

    if scored := training.score(comm, model, data, threshold):
        ctx.output("data", scores.joined(scored.values()))
    if not ctx.predicting:
        ctx.save_model(model)
