"""Turns a stored table into an id, an optional label and numeric features."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Annotated, Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pydantic import Field, FiniteFloat

from fedsched import Context, StepError, component
from fedsched.components import tables
from fedsched.components.prepare import sparse_rows
from fedsched.components.prepare.fitting import Fitting

Fill = Literal["mean", "min", "max", "median", "designated"]
Separator = Annotated[str, Field(min_length=1)]


def _check(given: dict[str, Any]) -> None:
    if bool(given["outlier_values"]) != (given["outlier_fill"] is not None):
        raise ValueError("Give outlier_values and outlier_fill together.")


@component(
    "data_transform",
    inputs=["data", "model"],
    outputs=["data"],
    roles=["guest", "host", "local"],
    required_inputs=["data"],
    talks=(),
    reveals={},
    owner_sets=[
        *("input_format", "separator", "value_separator"),
        *("missing_values", "default_value", "outlier_values", "outlier_default"),
    ],
    shows=(),
    check=_check,
)
def data_transform(
    ctx: Context,
    *,
    label: str | None = None,
    label_type: Literal["int", "float", "str"] = "int",
    columns: list[str] | None = None,
    exclude: list[str] = [],  # noqa: B006 (never changed)
    missing_values: list[FiniteFloat | str] = [],  # noqa: B006
    missing_fill: Fill | None = None,
    default_value: FiniteFloat | list[FiniteFloat] = 0,
    outlier_values: list[FiniteFloat | str] = [],  # noqa: B006
    outlier_fill: Fill | None = None,
    outlier_default: FiniteFloat | list[FiniteFloat] = 0,
    standardize: bool = False,
    input_format: Literal["dense", "tag", "tag_value", "sparse"] = "dense",
    separator: Separator = ",",
    value_separator: Separator = ":",
) -> None:
    """Picks the label and the features, replaces missing values and outliers and, if asked, standardizes."""
    table = tables.table_input(ctx, "data")
    id_name = tables.id_name(table)
    model = ctx.model if ctx.predicting else ctx.input("model")
    if model is None:
        if label == id_name:
            raise StepError(f"Column {label!r} is the table's id. Name another column as the label.")
        layout = {
            "format": input_format,
            "separator": separator,
            "value_separator": value_separator,
            "absent_is_missing": input_format == "tag_value" and missing_fill is not None,
        }
        _require_whole(table, input_format != "dense" or bool(missing_values or outlier_values))
        if input_format != "dense":
            table = sparse_rows.expand(
                table, layout, label, None, 0 if ctx.terms.rows else ctx.terms.min_cell
            )
        named = [*([] if label is None else [label]), *(columns or []), *exclude]
        tables.require_columns(table, named, tables.SCOPE_REMEDY)
        others = {id_name, label, *exclude}
        names = [name for name in (table.column_names if columns is None else columns) if name not in others]
        model = {"version": 1, "layout": layout, "label": label, "label_type": label_type, "features": {}}
        model |= {"missing_values": missing_values, "outlier_values": outlier_values}
        model |= {"fitted_on_selection": True} if tables.is_selection(table) else {}
        model |= {"names_listed": True} if columns is not None and input_format != "dense" else {}
        defaults = _each(default_value, names, "missing values"), _each(outlier_default, names, "outliers")
        fitting = Fitting(ctx, table) if standardize or missing_fill not in (None, "designated") else None
        if fitting and missing_fill in ("min", "max", "median"):
            fitting.admit_one_rows_value(f"`missing_fill: {missing_fill}`")
        for name, for_missing, for_outliers in zip(names, *defaults, strict=True):
            values, outliers = _read(table, name, model)
            fill = _fill(values, missing_fill, for_missing, fitting)
            values, outliers = _filled(values, outliers, fill, model)
            replacement = _fill(values[~outliers], outlier_fill, for_outliers)
            scaling = _scaling(_replaced(values, outliers, replacement), fitting if standardize else None)
            model["features"][name] = {"fill": fill, "replacement": replacement, **scaling}
    elif not isinstance(model, dict) or not {"features", "layout"} <= model.keys():
        raise StepError("The input 'model' is not a data_transform step's. Wire it to such a step's model.")
    else:
        sparse = model["layout"]["format"] != "dense"
        _require_whole(table, sparse or bool(model["missing_values"] or model["outlier_values"]))
        if sparse:
            table = sparse_rows.expand(table, model["layout"], model["label"], list(model["features"]))
        needed = tables.fitted_columns(
            ctx, table, list(model["features"]), "The model was fitted on a table that had it."
        )
        model = {**model, "features": {name: model["features"][name] for name in needed}}
        if model.get("fitted_on_selection"):
            table = tables.before_selection(ctx, table)
    if model["label"] not in table.column_names:
        model = {**model, "label": None}
    ctx.output("data", _with_marks_of(table, model, _apply(table, id_name, model)))
    if not ctx.predicting:
        ctx.save_model(model)


def _require_whole(table: pa.Table, matches_cells: bool) -> None:
    if matches_cells and tables.is_selection(table):
        raise StepError(
            "With `input_format`, `missing_values` or `outlier_values`, this step must come before any intersection "
            "or split, unless its party gives `--allow rows`: its outcome would tell of the rows that a partner chose."
        )


def _with_marks_of(source: pa.Table, model: dict[str, Any], result: pa.Table) -> pa.Table:
    from_tags = model["layout"]["format"] in ("tag", "tag_value") and not model.get("names_listed")
    if from_tags or tables.NAMED_BY_CELLS in (source.schema.metadata or {}):
        result = tables.with_marks(result, {tables.NAMED_BY_CELLS: "true"})
    if not tables.is_selection(source):
        return result
    found = tables.flaws(source.select(result.column_names))
    for name, fitted in model["features"].items():
        found[name].add("fraction")
        if fitted["fill"] is not None:
            found[name].discard("missing")
    return tables.with_flaws(result, found)


def _apply(table: pa.Table, id_name: str, model: dict[str, Any]) -> pa.Table:
    result = {id_name: table[id_name]}
    if model["label"] is not None:
        result[model["label"]] = _labels(table, model["label"], model["label_type"])
    for name, fitted in model["features"].items():
        values, outliers = _filled(*_read(table, name, model), fitted["fill"], model)
        values = _replaced(values, outliers, fitted["replacement"])
        result[name] = pa.array(tables.scaled(values, fitted["mean"], fitted["scale"]), mask=np.isnan(values))
    return tables.with_marks(pa.table(result), {tables.ID: id_name, tables.LABEL: model["label"]})


def _each(value: float | list[float], names: list[str], what: str) -> list[float]:
    if not isinstance(value, list):
        return [value] * len(names)
    if len(value) != len(names):
        print(f"The features are {names}.")
        raise StepError(
            f"{len(value)} replacements for {what} do not fit. Give one, or one for each feature."
        )
    return value


def _read(table: pa.Table, name: str, model: dict[str, Any]) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
    """A column with NaN for what is missing, and where its outliers are."""
    column, outliers = table[name], np.zeros(table.num_rows, bool)
    missing_values, outlier_values = model["missing_values"], model["outlier_values"]
    if (missing_values or outlier_values) and column.type in (pa.string(), pa.large_string()):
        column = pc.utf8_trim_whitespace(column)
        missing, outliers = (
            pc.is_in(column, pa.array(_words(listed), column.type)).to_numpy()
            for listed in (missing_values, outlier_values)
        )
        column = pc.if_else(missing | outliers, None, column)
    values = tables.numbers(pa.table({name: column}, metadata=table.schema.metadata), name)
    if missing_values:
        values = np.where(np.isin(values, _figures(missing_values)), np.nan, values)
    return values, outliers | np.isin(values, _figures(outlier_values))


def _figures(listed: Sequence[float | str]) -> list[float]:
    figures = []
    for value in listed:
        with suppress(ValueError):
            figures.append(float(value))
    return figures


def _words(listed: Sequence[float | str]) -> list[str]:
    return [
        value
        for value in listed
        if isinstance(value, str) and value and not np.isfinite(_figures([value])).any()
    ]


def _fill(
    values: NDArray[np.float64], method: str | None, default: float, fitting: Fitting | None = None
) -> float | None:
    if method is None:
        return None
    known = values[~np.isnan(values)]
    if fitting and method == "mean" and len(known):
        return fitting.moments(known)[0]
    return float(getattr(np, method)(known) if method != "designated" and len(known) else default)


def _filled(
    values: NDArray[np.float64], outliers: NDArray[np.bool_], fill: float | None, model: dict[str, Any]
) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
    """The outlier value "" stands for whatever is still missing after the fill."""
    values = _replaced(values, np.isnan(values), fill)
    return values, outliers | np.isnan(values) if "" in model["outlier_values"] else outliers


def _replaced(values: NDArray[np.float64], where: NDArray[np.bool_], by: float | None) -> NDArray[np.float64]:
    return values if by is None else np.where(where, by, values)


def _scaling(values: NDArray[np.float64], fitting: Fitting | None) -> dict[str, float]:
    if not fitting or not len(known := values[~np.isnan(values)]):
        return {"mean": 0.0, "scale": 1.0}
    mean, deviation = fitting.moments(known)
    return {"mean": mean, "scale": deviation or 1.0}


def _labels(table: pa.Table, name: str, label_type: str) -> pa.Array:
    if label_type == "str":
        return table[name].cast(pa.string())
    try:
        values = tables.numbers(table, name)
        labels = pa.array(values, mask=np.isnan(values))
        if label_type == "float":
            return labels
        if not tables.noted(table, name, "fraction"):
            return labels.cast(pa.int64())
    except (StepError, pa.ArrowInvalid) as error:
        print(error)  # It may hold the value, so it stays in this log.
    kind = "a whole number" if label_type == "int" else "a number"
    raise StepError(
        f"The label column {name!r} holds a value that is not {kind}; this party's log says more. "
        "Correct the value, or change `label_type`."
    )
