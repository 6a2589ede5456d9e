"""Fits a generalized linear model by Newton's method. The sites give sums, and the lead takes the steps."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from fedsched import StepError
from fedsched.components.pooled.design import Design, rests_on_few
from fedsched.components.pooled.study import Floats, Study

Family = Literal["gaussian", "binomial", "poisson"]

ROUNDS_MAX, DECLINED_MAX = 60, 12
# For a step, in deviations of the columns, and for a Gaussian model of the outcome too.
TOLERANCE = 1e-8
_SINGULAR = 1e-11
_MARGIN_MAX = 40.0  # Of a Poisson model: no count is near e⁴⁰.
_SEPARATION = (
    "The model has no finite estimates, because of separation: some columns or levels predict the outcome "
    "perfectly, as a level without events does. Leave out such a column, or merge its levels."
)


@dataclass(frozen=True)
class Fit:
    """The estimates, in the columns' own units, and how they were reached."""

    estimates: Floats
    std_errors: Floats
    deviance: float
    rows: int
    iterations: int


def fit(study: Study, own: Design, family: Family) -> Fit | None:
    """The fit at the lead, and None at a site. It starts from the outcome's mean, and no job can say otherwise."""
    both = np.column_stack([own.x, own.y])
    sums = study.shared("sums", both.sum(axis=0))
    rows, means = round(sums[0]), sums / max(sums[0], 1)
    if rows <= len(own.terms):
        raise StepError("The sites have no more complete rows than the model has terms. Use fewer columns.")
    spreads = np.sqrt(study.shared("squares", ((both - means) ** 2).sum(axis=0)) / rows)
    for term, spread, mean in zip([*own.terms[1:], "the outcome"], spreads[1:], means[1:], strict=True):
        if spread <= 1e-14 * abs(mean):
            raise StepError(f"All rows have the same value of {term}, so the model cannot be fitted.")
    # Standard units keep the sums well conditioned, however large or small the columns are.
    means[0], spreads[0] = 0, 1
    if family != "gaussian":
        means[-1], spreads[-1] = 0, 1
    standard = (both - means) / spreads
    x, y = standard[:, :-1], standard[:, -1]
    if not study.is_lead:
        while (weights := study.announce("weights", None)) is not None:
            study.total("derivatives", _derivatives(x, y, weights, family, study.terms.min_cell))
        return None
    start, mean = np.zeros(len(own.terms)), sums[-1] / rows
    if family != "gaussian":
        start[0] = np.log(mean / (1 - mean) if family == "binomial" else mean)
    weights, covariance, deviance, iterations = _search(study, x, y, start, family)
    study.announce("weights", None)
    if family == "gaussian":
        covariance = covariance * deviance / (rows - len(weights))
    back = np.diag(1 / spreads[:-1])
    back[0, 1:] = -means[1:-1] / spreads[1:-1]
    back *= spreads[-1]
    estimates = back @ weights
    estimates[0] += means[-1]
    errors = np.sqrt(np.diag(back @ covariance @ back.T))
    return Fit(estimates, errors, deviance * spreads[-1] ** 2, rows, iterations)


def _search(
    study: Study, x: Floats, y: Floats, best: Floats, family: Family
) -> tuple[Floats, Floats, float, int]:
    """The weights, the inverse of their information matrix, the deviance, and the number of rounds."""
    step, lowest, declined, size = np.zeros(len(best)), np.inf, 0, len(best)
    for number in range(1, ROUNDS_MAX + 1):
        weights = study.announce("weights", best + step)
        total = study.total("derivatives", _derivatives(x, y, weights, family, study.terms.min_cell))
        declines, deviance, gradient = total[0], max(float(total[1]), 0.0), total[2 : 2 + size]
        if (declined := declined + bool(declines)) >= DECLINED_MAX:
            raise StepError(
                "The fit did not converge: it came to rest on fewer of a site's rows than its floors allow. That "
                "happens with separation, where columns predict the outcome perfectly, and with extreme values. "
                "Leave out such a column."
            )
        if declines or deviance > lowest + 1e-9 * (1 + lowest):
            step = step / 2
            continue
        information = total[2 + size :].reshape(size, size)
        sizes = np.linalg.eigvalsh(information)
        if sizes[0] <= _SINGULAR * sizes[-1]:
            collinear = "The model's columns are collinear: one follows from the others. Leave it out."
            raise StepError(_SEPARATION if np.isfinite(lowest) else collinear)
        best, lowest, step = weights, deviance, np.linalg.solve(information, gradient)
        if np.abs(step).max() < TOLERANCE:
            return best + step, np.linalg.inv(information), deviance, number
        if gradient @ step < 1e-8 and np.abs(step).max() > 0.01:  # The weights move on, and gain nothing.
            raise StepError(_SEPARATION)
    raise StepError(
        f"The fit did not converge in {ROUNDS_MAX} rounds. Look for columns that nearly repeat each other, "
        "or nearly predict the outcome."
    )


def _derivatives(x: Floats, y: Floats, weights: Floats, family: Family, floor: int) -> Floats:
    """Whether this site declines, then its deviance, gradient and information matrix, in one array.

    A partner's own rows can steer the weights anywhere, so a site judges each set of them anew.
    """
    declined, margins = np.r_[1.0, np.zeros(1 + len(weights) + len(weights) ** 2)], x @ weights
    if family == "gaussian":
        means, variances, deviances = margins, np.ones(len(y)), (y - margins) ** 2
    elif family == "binomial":
        up, down = np.logaddexp(0, -margins), np.logaddexp(0, margins)
        means, variances, deviances = np.exp(-up), np.exp(-up - down), 2 * np.where(y, up, down)
    elif (margins > _MARGIN_MAX).any():
        return np.asarray(declined)
    else:
        means = variances = np.exp(margins)
        deviances = 2 * (y * (np.log(np.where(y, y, 1)) - margins) - y + means)
    if family != "gaussian" and rests_on_few(x, variances, floor):
        return np.asarray(declined)
    return np.concatenate([[0, deviances.sum()], (y - means) @ x, ((x.T * variances) @ x).ravel()])
