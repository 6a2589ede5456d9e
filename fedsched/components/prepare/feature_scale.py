"""Scales each party's own features."""

from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import FiniteFloat, NonNegativeInt

from fedsched import Context, StepError, component
from fedsched.components import tables
from fedsched.components.prepare.fitting import Fitting

Limit = FiniteFloat | list[FiniteFloat] | None


def _check(given: dict[str, Any]) -> None:
    limits = [limit for limit in (given["lower"], given["upper"]) if limit is not None]
    if given["limits"] == "quantiles" and any(isinstance(x, list) or not 0 <= x <= 1 for x in limits):
        raise ValueError("As quantiles, the lower and the upper limit are each one number from 0 to 1.")
    if len({len(limit) for limit in limits if isinstance(limit, list)}) > 1:
        raise ValueError("The lists of lower and upper limits differ in length.")
    if len(limits) == 2 and np.any(np.greater(*limits)):
        raise ValueError("A lower limit is above its upper limit.")


@component(
    "feature_scale",
    inputs=["data", "model"],
    outputs=["data"],
    roles=["guest", "host", "local"],
    required_inputs=["data"],
    talks=(),
    reveals={},
    owner_sets=["lower", "upper"],  # Limits can turn a column into the answer to a question about one cell.
    shows=["method", "scaled_features"],
    check=_check,
)
def feature_scale(
    ctx: Context,
    *,
    method: Literal["standard", "min_max"] = "standard",
    columns: list[str] | None = None,
    column_indexes: list[NonNegativeInt] | None = None,
    skip_absent: bool = False,
    lower: Limit = None,
    upper: Limit = None,
    limits: Literal["values", "quantiles"] = "values",
    with_mean: bool = True,
    with_std: bool = True,
    clip: bool = False,
) -> None:
    """Scales features to mean 0 and deviation 1, or to the range from 0 to 1."""
    table = tables.table_input(ctx, "data")
    model = ctx.model if ctx.predicting else ctx.input("model")
    if model is None:
        features = tables.feature_names(table)
        chosen = tables.chosen_features(table, columns, column_indexes, skip_absent)
        lowers, uppers = (_by_column(limit, features, chosen) for limit in (lower, upper))
        fitted, fitting = {}, Fitting(ctx, table)
        if method == "min_max" or clip:
            fitting.admit_one_rows_value("`clip`" if clip else "`method: min_max`")
        for name in chosen:
            values = tables.numbers(table, name)
            known = values[~np.isnan(values)]
            low, high = lowers[name], uppers[name]
            if limits == "quantiles":
                low, high = (_quantile(known, limit) for limit in (low, high))
            known = _clipped(known, low, high)
            if clip and len(known):
                low, high = float(known.min()), float(known.max())
            fitted[name] = {"lower": low, "upper": high, **_fit(fitting, known, method, with_mean, with_std)}
        model = {"version": 1, "method": method, "scales": fitted}
        model |= {"fitted_on_selection": True} if tables.is_selection(table) else {}
    elif not isinstance(model, dict) or "scales" not in model:
        raise StepError("The input 'model' is not a feature_scale step's. Wire it to such a step's model.")

    needed = tables.fitted_columns(
        ctx, table, list(model["scales"]), "The model was fitted on a table that had it."
    )
    model = {**model, "scales": {name: model["scales"][name] for name in needed}}
    if model.get("fitted_on_selection"):
        table = tables.before_selection(ctx, table)
    scaled = {
        name: tables.scaled(
            _clipped(tables.numbers(table, name), by["lower"], by["upper"]), by["offset"], by["scale"]
        )
        for name, by in model["scales"].items()
    }
    ctx.output("data", tables.with_numbers(table, scaled))
    if not ctx.predicting:
        # The figures stay in the model: a minimum is one row's value, and partners may be shown a summary.
        ctx.summary({"method": model["method"], "scaled_features": len(scaled)})
        ctx.save_model(model)


def _by_column(limit: Limit, features: list[str], chosen: list[str]) -> dict[str, float | None]:
    if not isinstance(limit, list):
        return dict.fromkeys(chosen, limit)
    for names in (features, chosen):
        if len(limit) == len(names):
            return dict(zip(names, limit, strict=True))
    raise StepError(
        f"A list of {len(limit)} limits does not fit the table. "
        "Give one for each feature, or one for each feature that is scaled."
    )


def _quantile(known: NDArray[np.float64], share: float | None) -> float | None:
    return None if share is None or not len(known) else tables.quantile(known, share)


def _clipped(values: NDArray[np.float64], low: float | None, high: float | None) -> NDArray[np.float64]:
    return np.clip(values, -np.inf if low is None else low, np.inf if high is None else high)


def _fit(
    fitting: Fitting, known: NDArray[np.float64], method: str, with_mean: bool, with_std: bool
) -> dict[str, float]:
    if not len(known):
        return {"offset": 0.0, "scale": 1.0}
    if method == "min_max":
        return {"offset": float(known.min()), "scale": float(np.ptp(known)) or 1.0}
    mean, deviation = fitting.moments(known)
    return {"offset": mean if with_mean else 0.0, "scale": (deviation or 1.0) if with_std else 1.0}
