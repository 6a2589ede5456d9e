"""Describes each party's own features."""

import math
import re
from typing import Annotated

import numpy as np
from numpy.typing import NDArray
from pydantic import AfterValidator, Field, FiniteFloat, NonNegativeInt

from fedsched import Context, component
from fedsched.components import tables
from fedsched.core.errors import suggest

SUMMARY = (
    *("sum", "mean", "stddev", "median", "min", "max", "missing_ratio", "missing_count"),
    *("skewness", "kurtosis", "coefficient_of_variance"),
)
GROUPS = {"summary": SUMMARY, "describe": ("count", "mean", "stddev", "min", "max")}
NAMES = (*SUMMARY, "count", "variance", *GROUPS)
# The least mean that a deviation is divided by, so that a centred column has a finite coefficient.
LEAST_MEAN = 1e-8


def _known_name(name: str) -> str:
    if name not in NAMES and not re.fullmatch(r"(100|[1-9]?[0-9](\.[0-9]+)?)%", name):
        hint = suggest(name, [*NAMES, "95%"], "statistics")
        raise ValueError(f"{name!r} is neither a statistic nor a percentile. {hint}")
    return name


Statistics = Annotated[list[Annotated[str, AfterValidator(_known_name)]], Field(min_length=1)]


@component(
    "data_statistics",
    inputs=["data"],
    outputs=["data"],
    roles=["guest", "host", "local"],
    required_inputs=["data"],
    talks=(),
    in_prediction=False,
    reveals={},
    owner_sets=["missing_values"],
    shows=(),  # A minimum is one row's value, and two exact sums can differ by one row.
)
def data_statistics(
    ctx: Context,
    *,
    statistics: Statistics = ["summary"],  # noqa: B006 (never changed)
    columns: list[str] | None = None,
    column_indexes: list[NonNegativeInt] | None = None,
    skip_absent: bool = False,
    missing_values: list[FiniteFloat] = [],  # noqa: B006 (never changed)
    bias: bool = True,
) -> None:
    """Computes statistics of each feature, as its summary and its model, and passes the table on."""
    table = tables.table_input(ctx, "data")
    wanted = [name for given in statistics for name in GROUPS.get(given, [given])]
    found = {}
    for column in tables.chosen_features(table, columns, column_indexes, skip_absent):
        values = tables.numbers(table, column)
        found[column] = describe(np.where(np.isin(values, missing_values), np.nan, values), wanted, bias)
    ctx.output("data", table)
    ctx.save_model({"version": 1, "statistics": found})
    ctx.summary(found)


def describe(values: NDArray[np.float64], wanted: list[str], bias: bool = True) -> dict[str, float | None]:
    """Statistics of the values that are not NaN. One that is not defined for them is None."""
    known = values[~np.isnan(values)]
    count, missing = len(known), len(values) - len(known)
    found: dict[str, float] = {"count": count, "missing_count": missing, "sum": float(known.sum())}
    if len(values):
        found["missing_ratio"] = missing / len(values)
    if count:
        found |= _moments(known, bias) | {"min": float(known.min()), "max": float(known.max())}
        if "median" in wanted:
            found["median"] = float(np.median(known))
        found |= {name: tables.quantile(known, float(name[:-1]) / 100) for name in wanted if name[-1] == "%"}
    return {name: found.get(name) for name in wanted}


def _moments(known: NDArray[np.float64], bias: bool) -> dict[str, float]:
    n, mean = len(known), float(known.mean())
    variance = float(known.var()) if np.ptp(known) else 0.0
    stddev = math.sqrt(variance)
    found = {"mean": mean, "variance": variance, "stddev": stddev}
    found["coefficient_of_variance"] = stddev / max(abs(mean), LEAST_MEAN)
    if not stddev:
        return found
    scores = (known - mean) / stddev
    squares = scores * scores
    skewness, kurtosis = float((squares * scores).mean()), float((squares * squares).mean()) - 3
    if not bias and n > 2:
        skewness *= math.sqrt(n * (n - 1)) / (n - 2)
    if not bias and n > 3:
        kurtosis = ((n + 1) * kurtosis + 6) * (n - 1) / ((n - 2) * (n - 3))
    return found | {"skewness": skewness, "kurtosis": kurtosis}
