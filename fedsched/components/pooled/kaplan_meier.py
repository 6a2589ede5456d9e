"""Survival curves over all sites' rows, by group, with the log-rank test."""

import math
from statistics import NormalDist
from typing import Annotated, Any

import numpy as np
import pyarrow as pa
from pydantic import Field

from fedsched import Context, StepError, component
from fedsched.components.parameters import NotNegative
from fedsched.components.pooled import cells
from fedsched.components.pooled.life_table import FollowUp, life_table
from fedsched.components.pooled.study import Floats, Study, declaration


@component(
    "kaplan_meier",
    **declaration(
        "counts of events and censored rows by group and interval, and the groups' names, within the floors"
    ),
    agree=["time", "event", "by", "times"],
    shows=["curves", "log_rank", "confidence", "rows", "merged_times", "sites"],
)
def kaplan_meier(
    ctx: Context,
    *,
    time: str,
    event: str,
    times: Annotated[list[NotNegative], Field(min_length=1, max_length=200)],
    by: str | None = None,
    confidence: Annotated[float, Field(gt=0, lt=1)] = 0.95,
) -> None:
    """Estimates survival at each of `times`, for each level of `by`. `event` is 1 for an event, and 0 if censored."""
    study = Study(ctx, [time, event, by or time])
    groups, own = _follow_up(study, time, event, by, sorted(set(times)))
    grid, counts = life_table(study, own, sorted(set(times)))
    if counts is None:
        return
    remedy = "Use fewer groups, or an earlier job's times, or ask the sites for a lower `--min-rows`."
    if not grid:
        raise StepError(
            f"Each of `times` would leave a site with too few events or censored rows in a cell. {remedy}"
        )
    if merged := sorted({*times} - {*grid}):
        listed = ", ".join(f"{each:g}" for each in merged)
        ctx.warn(
            f"{len(merged)} of the times are left out, since a site has too few rows in a cell. {remedy} ({listed})"
        )
    at_risk = counts.sum(axis=2)[::-1].cumsum(axis=0)[::-1][:-1]
    censored, events = counts[:-1, :, 0], counts[:-1, :, 1]
    whole = {"at_risk": at_risk, "events": events, "censored": censored}
    table = pa.table(
        {"group": np.repeat(groups, len(grid)), "time": np.tile(grid, len(groups))}
        | {name: values.T.ravel().astype(np.int64) for name, values in whole.items()}
        | {name: values.T.ravel() for name, values in _curves(at_risk, events, confidence).items()}
    )
    ctx.output("data", table)
    ctx.summary(
        {"curves": table.to_pylist(), "log_rank": _log_rank(at_risk, events), "confidence": confidence}
    )
    ctx.summary({"rows": int(counts.sum()), "merged_times": merged, "sites": study.sites})


def _follow_up(
    study: Study, time: str, event: str, by: str | None, grid: list[float]
) -> tuple[list[str], FollowUp]:
    times, events = study.numbers(time), study.numbers(event)
    if (times < 0).any():
        raise StepError(f"The time {time!r} must not be negative.")
    if not np.isin(events[~np.isnan(events)], (0, 1)).all():
        raise StepError(f"Column {event!r} must be 1 for an event, and 0 for a row that is censored.")
    text = cells.as_text(study.table[by]) if by else pa.chunked_array([pa.repeat("all", len(times))])
    codes = {by: cells.known_codes(text)} if by else {}
    codes[time] = np.where(np.isnan(times), -1, np.searchsorted(grid, times))
    codes[event] = np.nan_to_num(events, nan=-1).astype(np.int64)
    keep = study.complete_rows(codes)
    text, happened = text.filter(keep), events[keep].astype(np.int64)
    own = text.unique().to_pylist()
    study.require_cells(
        np.bincount(2 * cells.codes_of(text, own) + happened), "The events, or the censored part, of a group"
    )
    groups = study.levels(by or time, own)
    kinds = 2 * cells.codes_of(text, groups) + happened
    return groups, FollowUp(time, np.sort(times[~np.isnan(times)]), times[keep], kinds, len(groups))


def _curves(at_risk: Floats, events: Floats, confidence: float) -> dict[str, Floats]:
    """Survival by time and group, with Greenwood's interval on the log-log scale."""
    survival = np.cumprod(1 - events / np.maximum(at_risk, 1), axis=0)
    variance = np.cumsum(events / np.maximum(at_risk * (at_risk - events), 1), axis=0)
    inside = (survival > 0) & (survival < 1)
    spread = np.sqrt(variance) / -np.log(np.where(inside, survival, 0.5))
    power = np.exp(NormalDist().inv_cdf((1 + confidence) / 2) * spread)
    return {"survival": survival, "ci_low": survival**power, "ci_high": survival ** (1 / power)}


def _log_rank(at_risk: Floats, events: Floats) -> dict[str, Any] | None:
    """The test that all groups have one hazard. None if there is nothing to compare."""
    rows, deaths = at_risk.sum(axis=1), events.sum(axis=1)
    shares = at_risk / np.maximum(rows, 1)[:, None]
    weights = deaths * (rows - deaths) / np.maximum(rows - 1, 1)
    excess = (events.sum(axis=0) - deaths @ shares)[:-1]
    covariance = (np.diag(weights @ shares) - (shares.T * weights) @ shares)[:-1, :-1]
    if not covariance.any():
        return None
    statistic = float(excess @ np.linalg.pinv(covariance) @ excess)
    return {"statistic": statistic, "df": len(excess), "p_value": _chi_squared_tail(statistic, len(excess))}


def _chi_squared_tail(value: float, degrees: int) -> float:
    """The finite series for whole degrees of freedom, which spares every party SciPy."""
    if (half := value / 2) <= 0:
        return 1.0
    powers = np.arange(degrees % 2 / 2, degrees / 2)
    terms = (math.exp(power * math.log(half) - half - math.lgamma(power + 1)) for power in powers)
    return min(1.0, sum(terms) + degrees % 2 * math.erfc(math.sqrt(half)))
