"""Counts, means, deviations, quantiles and cross-tabulations over all sites' rows, by group."""

from collections.abc import Iterator, Sequence
from typing import Annotated, Any

import numpy as np
import pyarrow as pa
from pydantic import Field

from fedsched import Context, component
from fedsched.components.pooled import cells
from fedsched.components.pooled.quantiles import pooled_quantiles
from fedsched.components.pooled.study import Floats, Study, declaration

Shares = Annotated[list[Annotated[float, Field(gt=0, lt=1)]], Field(max_length=20)]
Row = dict[str, Any]


def _check(given: dict[str, Any]) -> None:
    if not (given["columns"] or given["categories"] or given["by"]):
        raise ValueError(
            "Name what to describe: numbers in `columns`, or categories in `categories` or `by`."
        )


@component(
    "pooled_statistics",
    **declaration(
        "counts, means, deviations and quantiles by group, and the names of levels, within the floors"
    ),
    agree=["columns", "categories", "by", "quantiles"],
    shows=["statistics", "sites"],
    check=_check,
)
def pooled_statistics(
    ctx: Context,
    *,
    columns: list[str] = [],  # noqa: B006 (never changed)
    categories: list[str] = [],  # noqa: B006
    by: str | None = None,
    quantiles: Shares = [0.25, 0.5, 0.75],  # noqa: B006
) -> None:
    """Describes columns over all sites' rows, overall and for each level of `by`. Small cells are withheld."""
    counted = list(dict.fromkeys([by, *categories] if by else categories))
    study = Study(ctx, [*columns, *counted])
    floor = study.terms.min_cell
    numbers = {name: study.numbers(name) for name in columns}
    own = {name: cells.Grouping.of(study.table[name], floor) for name in counted}
    levels = {name: study.levels(name, own[name].names) for name in counted}
    everyone = cells.Grouping([""], np.zeros(study.table.num_rows, np.int64))
    rows: list[Row] = []
    for split in [None, by] if by else [None]:
        grouping, groups = (own[split], levels[split]) if split else (everyone, [""])
        for name in counted:
            if name != split:
                rows += _counts(study, grouping, groups, name, own[name], levels[name])
        labels, samples = [], []
        for name, values in numbers.items():
            parts = cells.samples(values, grouping, floor)
            samples += [parts[code] for code in grouping.places(groups)]
            labels += [{"group": group or None, "column": name} for group in groups]
        rows += [
            label | found for label, found in zip(labels, _described(study, samples, quantiles), strict=True)
        ]
    if not study.is_lead:
        return
    figures = dict.fromkeys(["mean", "stddev", *map(_percent, quantiles)], pa.float64())
    texts = dict.fromkeys(["group", "column", "level"], pa.string())
    table = pa.Table.from_pylist(
        rows, pa.schema(texts | {"count": pa.int64(), **figures, "withheld": pa.bool_()})
    )
    ctx.output("data", table)
    ctx.summary({"statistics": table.to_pylist(), "sites": study.sites})
    if withheld := sorted({row["column"] for row in rows if row["withheld"]}):
        ctx.warn(
            f"Some figures of {', '.join(withheld)} are withheld, since a site has too few rows in a cell. "
            "Use fewer groups or levels, or ask the sites for a lower `--min-rows`."
        )


def _counts(
    study: Study,
    rows: cells.Grouping,
    groups: list[str],
    name: str,
    columns: cells.Grouping,
    levels: list[str],
) -> Iterator[Row]:
    """A category's counts in each group. A last row without a level says that some levels cannot be named."""
    counts, hidden = cells.cross(rows, columns, study.terms.min_cell)
    hidden[-1] |= rows.hides
    hidden[:, -1] |= columns.hides
    places = np.ix_(rows.places(groups), [*columns.places(levels), len(columns.names)])
    withheld = study.shared("withheld", hidden[places]) > 0
    totals = study.total("counts", np.where(withheld, 0, counts[places]))
    for row, column in np.ndindex(withheld.shape) if study.is_lead else ():
        level, hide = [*levels, None][column], bool(withheld[row, column])
        if level or (hide and not groups[row]):
            count = None if hide else int(totals[row, column])
            yield {
                "group": groups[row] or None,
                "column": name,
                "level": level,
                "count": count,
                "withheld": hide,
            }


def _described(study: Study, samples: Sequence[Floats | None], shares: Sequence[float]) -> Iterator[Row]:
    """Each sample's figures over all sites, unless any of them withholds it."""
    if not samples:
        return
    withheld = study.shared("withheld", [sample is None for sample in samples]) > 0
    own = [
        np.empty(0) if hide or part is None else part for part, hide in zip(samples, withheld, strict=True)
    ]
    counts, sums = study.shared("sums", [[len(part), part.sum()] for part in own]).T
    means = sums / np.maximum(counts, 1)
    squares = study.shared(
        "squares", [((part - mean) ** 2).sum() for part, mean in zip(own, means, strict=True)]
    )
    found = pooled_quantiles(study, own, shares, counts, means, np.sqrt(squares))
    for hide, count, mean, square, values in zip(withheld, counts, means, squares, found, strict=True):
        row: Row = {"withheld": bool(hide), "count": None if hide else int(count)}
        if count:
            row |= {"mean": mean, "stddev": np.sqrt(square / (count - 1)) if count > 1 else None}
            row |= zip(map(_percent, shares), values, strict=True)
        yield row


def _percent(share: float) -> str:
    return f"{100 * share:g}%"
