"""Turns a stored table into an id, an optional label and numeric features."""

from collections.abc import Callable
from typing import Any, Literal

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pydantic import FiniteFloat

from fedsched import Context, StepError, component
from fedsched.components import tables

FILLS: dict[str, Callable[[NDArray[np.float64]], Any]] = {
    "mean": np.mean,
    "min": np.min,
    "max": np.max,
    "median": np.median,
}


@component(
    "data_transform",
    inputs=["data", "model"],
    outputs=["data"],
    roles=["guest", "host", "local"],
    required_inputs=["data"],
    talks=(),
)
def data_transform(
    ctx: Context,
    label: str | None = None,
    label_type: Literal["int", "float", "str"] = "int",
    columns: list[str] | None = None,
    exclude: list[str] = [],  # noqa: B006 (never changed)
    missing_fill: Literal["mean", "min", "max", "median", "designated"] | None = None,
    default_value: FiniteFloat = 0,
    standardize: bool = False,
) -> None:
    """Picks the label and the features, fills in missing values and, if asked, standardizes."""
    table = tables.table_input(ctx, "data")
    id_name = tables.id_name(table)
    model = ctx.model if ctx.predicting else ctx.input("model")
    if model is None:
        named = [*([] if label is None else [label]), *(columns or []), *exclude]
        tables.require_columns(table, named, tables.SCOPE_REMEDY)
        if label == id_name:
            raise StepError(f"Column {label!r} is the table's id. Name another column as the label.")
        features = {
            name: _fit(tables.numbers(table, name), missing_fill, default_value, standardize)
            for name in (table.column_names if columns is None else columns)
            if name not in (id_name, label, *exclude)
        }
        model = {"label": label, "label_type": label_type, "features": features}
    elif not isinstance(model, dict) or "features" not in model:
        raise StepError("The input 'model' is not a data_transform step's. Wire it to such a step's model.")
    elif model["label"] not in table.column_names:
        model = {**model, "label": None}

    tables.require_columns(table, list(model["features"]), "The model was fitted on a table that had it.")
    result = {id_name: table[id_name]}
    if model["label"] is not None:
        result[model["label"]] = _labels(table, model["label"], model["label_type"])
    for name, fitted in model["features"].items():
        values = tables.numbers(table, name)
        if fitted["fill"] is not None:
            values = np.where(np.isnan(values), fitted["fill"], values)
        result[name] = pa.array((values - fitted["mean"]) / fitted["scale"], mask=np.isnan(values))
    ctx.output(
        "data", tables.with_marks(pa.table(result), {tables.ID: id_name, tables.LABEL: model["label"]})
    )
    if not ctx.predicting:
        ctx.save_model(model)


def _fit(
    values: NDArray[np.float64], missing_fill: str | None, default_value: float, standardize: bool
) -> dict[str, float | None]:
    known = values[~np.isnan(values)]
    fill = None
    if missing_fill is not None:
        fill = float(FILLS[missing_fill](known) if missing_fill in FILLS and len(known) else default_value)
        known = np.where(np.isnan(values), fill, values)
    if not standardize or len(known) == 0:
        return {"fill": fill, "mean": 0.0, "scale": 1.0}
    # A constant column's deviation can come out as rounding noise instead of zero.
    return {"fill": fill, "mean": float(known.mean()), "scale": float(known.std()) if np.ptp(known) else 1.0}


def _labels(table: pa.Table, name: str, label_type: str) -> pa.Array:
    if label_type == "str":
        return table[name].cast(pa.string())
    try:
        values = tables.numbers(table, name)
        labels = pa.array(values, mask=np.isnan(values))
        return labels.cast(pa.int64()) if label_type == "int" else labels
    except (StepError, pa.ArrowInvalid) as error:
        print(error)  # It may hold the value, so it stays in this log.
        kind = "a whole number" if label_type == "int" else "a number"
        raise StepError(
            f"The label column {name!r} holds a value that is not {kind}; this party's log shows it. "
            "Correct the value, or change `label_type`."
        ) from None
