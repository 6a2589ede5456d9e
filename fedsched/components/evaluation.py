"""How well scores and predictions match the labels."""

import json
from collections.abc import Iterator
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fedsched import Context, StepError, component
from fedsched.components import tables

ROC_POINTS_MAX = 200
ROC_SCHEMA = pa.schema({"type": pa.string(), "fpr": pa.float64(), "tpr": pa.float64()})
Label = int | float | str
Floats = NDArray[np.float64]


@component(
    "evaluation",
    inputs=["data"],
    outputs=["data"],
    roles=["guest", "host", "local"],
    required_inputs=["data"],
    talks=(),
    in_prediction=False,
)
def evaluation(ctx: Context, eval_type: Literal["binary"] = "binary", pos_label: Label = 1) -> None:
    """Reports AUC, KS, precision, recall, accuracy and the ROC curve, wherever there are scores."""
    scored = {source: table for source, table in ctx.inputs("data").items() if table is not None}
    if not scored:
        return
    groups: dict[str, pa.Table] = {}
    for source, table in scored.items():
        for row_type, rows in _labelled_rows(source, table):
            groups[f"{source.partition('.')[0]}_{row_type}" if row_type in groups else row_type] = rows
    if not groups and ctx.predicting:
        print("No scored row has a label, so there is nothing to evaluate.")
        return
    if not groups:
        raise StepError("No scored row has a label, so there is nothing to evaluate. Score labelled rows.")

    summary: dict[str, Any] = {"metrics": {}, "roc": {}}
    for group, rows in groups.items():
        metrics, curve = _binary(rows, pos_label)
        prefix = "" if group == "train" or len(groups) == 1 else f"{group}_"
        for name, value in metrics.items():
            ctx.metric(prefix + name, value)
        summary["metrics"][group] = metrics
        if curve is None:
            print(f"The {group} rows all have the same label, so they have no AUC, KS or ROC curve.")
        else:
            summary["roc"][group] = curve
    ctx.summary(summary)
    points = [
        {"type": group, "fpr": fpr, "tpr": tpr}
        for group, curve in summary["roc"].items()
        for fpr, tpr in zip(curve["fpr"], curve["tpr"], strict=True)
    ]
    ctx.output("data", pa.Table.from_pylist(points, ROC_SCHEMA))


def _labelled_rows(source: str, table: Any) -> Iterator[tuple[str, pa.Table]]:
    remedy = f"Evaluation needs a learner's scores for labelled rows, which {source} does not hold."
    if not isinstance(table, pa.Table):
        raise StepError(remedy)
    tables.require_columns(table, ["label", "score", "prediction"], remedy)
    table = table.filter(pc.is_valid(table["label"]))
    types = table["type"] if "type" in table.column_names else pa.repeat("train", table.num_rows)
    for row_type in types.unique().to_pylist():
        yield str(row_type), table.filter(pc.equal(types, row_type))


def _binary(rows: pa.Table, pos_label: Label) -> tuple[dict[str, float], dict[str, list[float]] | None]:
    labels, predictions = rows["label"].to_numpy(), rows["prediction"].to_numpy()
    values = set(labels.tolist())
    if len(values) > 2:
        raise StepError("The labels have more than two values, but `eval_type` is binary.")
    if len(values) == 2 and not any(_same(value, pos_label) for value in values):
        print(f"The label values are {sorted(values)}.")
        raise StepError("`pos_label` is not one of the two label values. Set it to the positive one.")
    actual, predicted = (_is_positive(column, pos_label) for column in (labels, predictions))
    hits = int((actual & predicted).sum())
    metrics = {
        "precision": hits / max(int(predicted.sum()), 1),
        "recall": hits / max(int(actual.sum()), 1),
        "accuracy": float((actual == predicted).mean()),
    }
    if len(values) < 2:
        return metrics, None

    scores = tables.matrix(rows, ["score"])[:, 0]
    scored_label = (rows.schema.metadata or {}).get(tables.POSITIVE)
    if scored_label is not None and not _same(json.loads(scored_label), pos_label):
        scores = -scores
    fpr, tpr = _roc(actual, scores)
    ranking = {"auc": float(np.trapezoid(tpr, fpr)), "ks": float(np.max(tpr - fpr))}
    kept = np.arange(len(fpr))
    if len(kept) > ROC_POINTS_MAX:
        # Evenly spaced along the curve, so that a rare class's steep start keeps its shape.
        kept = np.unique(np.searchsorted(fpr + tpr, np.linspace(0, 2, ROC_POINTS_MAX)))
    return ranking | metrics, {"fpr": fpr[kept].tolist(), "tpr": tpr[kept].tolist()}


def _same(value: Label, pos_label: Label) -> bool:
    return value == pos_label or str(value) == str(pos_label)  # A job file's 1 also means the text "1".


def _is_positive(column: NDArray[Any], pos_label: Label) -> NDArray[np.bool_]:
    return np.isin(column, [value for value in set(column.tolist()) if _same(value, pos_label)])


def _roc(actual: NDArray[np.bool_], scores: Floats) -> tuple[Floats, Floats]:
    """False and true positive rates from (0, 0) to (1, 1), with one point for each distinct score."""
    _, ranks = np.unique(-scores, return_inverse=True)
    false, true = (np.append(0, np.cumsum(np.bincount(ranks, weights=kind))) for kind in (~actual, actual))
    return false / false[-1], true / true[-1]
