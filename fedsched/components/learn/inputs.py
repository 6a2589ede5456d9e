"""A learner's inputs: rows to train on, to validate with and to score, and a model to start from."""

from typing import Any

import pyarrow as pa

from fedsched import Context, StepError
from fedsched.components import tables
from fedsched.components.align.alignment import require_aligned
from fedsched.components.communicator import Communicator

DATA_INPUTS = ("train_data", "validate_data", "test_data")
INPUTS = (*DATA_INPUTS, "model")


def given_model(ctx: Context, learner: str) -> dict[str, Any] | None:
    """The saved model of a prediction, or the input `model`. A model names its component under `learner`."""
    model = ctx.model if ctx.predicting else ctx.input("model")
    if model is None and ctx.predicting:
        raise StepError("This step saved no model, as happens with `cv`. Train it again without `cv`.")
    if model is not None and not (isinstance(model, dict) and model.get("learner") == learner):
        raise StepError(f"The input 'model' is not a {learner} step's. Wire it to such a step's model.")
    return model


def own_tables(ctx: Context, has_model: bool) -> dict[str, pa.Table]:
    """This party's tables, by the type of their scored rows: train, validate, test, or else predict."""
    given = [name for name in DATA_INPUTS if ctx.input(name) is not None]
    if "train_data" not in given and not (given and has_model):
        raise StepError(
            f"The {ctx.role} needs the input 'train_data', or both 'model' and 'test_data'. "
            f"Wire them to steps that the {ctx.role} also runs."
        )
    if ctx.predicting:
        return {"predict": tables.table_input(ctx, given[0])}
    return {name.removesuffix("_data"): tables.table_input(ctx, name) for name in given}


def aligned_tables(ctx: Context, comm: Communicator, has_model: bool) -> dict[str, pa.Table]:
    """`own_tables`, once all seats are known to have the same inputs, with the same ids in one order."""
    data = own_tables(ctx, has_model)
    given = [f"{row_type}_data" for row_type in data]
    if (at_guest := comm.broadcast("inputs", given)) != given:
        raise StepError(
            f"The guest has the inputs {at_guest}, but this host has {given}. "
            "Run the steps that make them at both roles."
        )
    for name, table in zip(given, data.values(), strict=True):
        require_aligned(comm, table, "the rows to score" if ctx.predicting else repr(name))
    if "train" in data and data["train"].num_rows == 0:
        raise StepError(
            "There are no rows to train on. If they come from an intersection, the parties have no id "
            "in common: check that all use the same kind of id, written the same way."
        )
    return data


def alike_tables(ctx: Context, comm: Communicator, has_model: bool) -> dict[str, pa.Table]:
    """`own_tables`, where every seat has rows of its own. Either all of them train, or none does."""
    data = own_tables(ctx, has_model)
    if not ctx.predicting and comm.broadcast("training", "train" in data) != ("train" in data):
        raise StepError(
            "Of the guest and this host, only one has the input 'train_data'. "
            "Run the step that makes it at both roles."
        )
    if "train" in data and data["train"].num_rows == 0:
        raise StepError(f"The {ctx.role} has no rows to train on. Give it some, or take it out of the job.")
    return data
