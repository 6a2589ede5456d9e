"""What a linear model's step does with its inputs: train, cross-validate, or only score."""

from collections.abc import Callable
from typing import Any

import pyarrow as pa

from fedsched import Context
from fedsched.components.learn import folds, held_out, inputs, scores
from fedsched.components.learn.linear.descent import Descent, Federation
from fedsched.components.learn.linear.model import Model
from fedsched.components.learn.linear.settings import Settings
from fedsched.components.learn.linear.stopping import Stopping


def run(
    ctx: Context, learner: str, settings: Settings, federate: Callable[[], Federation], *, aligned: bool
) -> None:
    """`aligned` says that the parties hold the same rows, and so must use the same folds."""
    stopping = Stopping(ctx, settings.early_stop, settings.tol)
    if ctx.role == "arbiter":
        stopping.arbitrate()
        return
    federation = federate()
    comm = federation.comm
    saved = inputs.given_model(ctx, learner)
    model = Model.load(saved) if saved else None
    has_model = model is not None
    data = (
        inputs.aligned_tables(ctx, comm, has_model) if aligned else inputs.alike_tables(ctx, comm, has_model)
    )

    if settings.cv and "train" in data:
        given = model

        def fit_and_score(fold: int, parts: dict[str, pa.Table]) -> dict[str, pa.Table]:
            first = federation.start(parts["train"], given)
            return federation.score(
                Descent(ctx, settings, federation, fold).fit(parts, first, has_model)[0], parts
            )

        folds.cross_validate(ctx, comm if aligned else None, settings.cv, data["train"], fit_and_score)
    else:
        history: dict[str, Any] = {}
        if "train" in data:
            model = federation.start(data["train"], model)
        assert model is not None
        if comm.is_guest or not aligned:
            data = held_out.checked(ctx, data, model.classes, settings.threshold, paid=aligned)
        if "train" in data:
            model, history = Descent(ctx, settings, federation).fit(data, model, has_model)
        if scored := federation.score(model, data):
            ctx.output("data", scores.joined(scored.values()))
        if not ctx.predicting:
            ctx.save_model(model.saved(learner))
            ctx.summary(model.described() | history)
    if comm.is_guest:
        stopping.dismiss_arbiter()
