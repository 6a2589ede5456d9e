"""Estimates how a model's scores are distributed, from noisy sums alone, as a table of simulated rows."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike

from fedsched.components import tables
from fedsched.components.learn import labels, scores
from fedsched.components.learn.linear.model import Model
from fedsched.components.learn.linear.optimizers import Vector

# Enough that chance moves an AUC by about 0.001.
DRAWS = 50_000
# A column's histogram has bins of this many standard deviations, and is simulated with this many rows.
BIN_WIDTH, SHAPE_ROWS = 0.5, 2000
BISECTIONS = 10


@dataclass(frozen=True)
class HostsPart:
    """The hosts' part of each score, as its regression on what the guest knows of the row, and the rest."""

    expected: Vector
    covariance: Vector
    shape: Vector  # A sample of the first score's part, which has its form but not its mean or spread.


def simulated_columns(
    values: Vector, product: Vector, random: np.random.Generator, noise: float, clip: float
) -> Vector:
    """Made-up rows with the noisy histograms of these bounded columns, and about the noisy `product`'s correlations."""
    latent = np.random.default_rng(0).normal(size=(SHAPE_ROWS, len(product))) @ _root(product)
    shares, edge = (np.arange(SHAPE_ROWS) + 0.5) / SHAPE_ROWS, int(clip / BIN_WIDTH) + 1
    for column, made in zip(values.T, latent.T, strict=True):
        # A secret offset, so that the bin of a common value does not give away the exact mean.
        bins = np.floor(column / BIN_WIDTH + random.random()).astype(np.int64) + edge
        counts = np.bincount(bins, minlength=2 * edge + 1) + random.normal(0, noise, 2 * edge + 1)
        ends = np.cumsum(np.where(counts > 2 * noise, counts, 0))
        made[:] = _standardized(_ranked_like(made, np.searchsorted(ends, shares * ends[-1])))
    return latent


def simulated_margins(model: Model, table: pa.Table, hosts: HostsPart) -> tuple[pa.Table, Vector]:
    """As many labelled rows as the table has, and their margins. None of them stands for a real row."""
    if model.classes is None:
        expected = model.margins(table) + hosts.expected
        label, margins = _regression(labels.numbers(table), expected[:, 0], max(hosts.covariance[0, 0], 0))
    else:
        codes = labels.codes(table, model.classes)
        label = pa.array(model.classes).take(np.sort(codes))
        drawn = model.margins(table) + _draw(hosts)
        margins = np.concatenate([_quantiles(drawn[:, codes == code]) for code in np.unique(codes)])
    columns = {"id": pa.repeat("", len(label)), "label": label}
    return pa.table(columns, metadata={tables.LABEL: "label"}), margins


def as_simulated(scored: pa.Table) -> pa.Table:
    return tables.with_marks(
        scored.drop_columns("id"), {tables.ID: None, scores.SIMULATED: "true", tables.FIGURES: "true"}
    )


def _root(covariance: Vector) -> Vector:
    values, vectors = np.linalg.eigh(covariance)
    return np.asarray((vectors * np.sqrt(np.maximum(values, 0))).T)


def _standardized(values: Vector) -> Vector:
    return np.asarray((values - values.mean()) / (values.std() or 1))


def _ranked_like(latent: Vector, ordered: ArrayLike) -> Vector:
    ranked = np.empty(latent.size)
    ranked[np.argsort(latent, axis=None)] = ordered
    return ranked.reshape(latent.shape)


def _draw(hosts: HostsPart) -> Vector:
    """Several draws of the hosts' part for each row. With one score, a Gaussian copula gives them its shape."""
    rows, count = hosts.expected.shape
    normal = np.random.default_rng(0).normal(size=(-(-DRAWS // (2 * rows)), rows, count))
    normal = np.concatenate([normal, -normal])
    if count > 1 or np.ptp(hosts.shape) == 0:
        return np.asarray(hosts.expected + normal @ _root(hosts.covariance))
    known, explained = _standardized(hosts.expected), hosts.expected.std()
    spread = np.sqrt(explained**2 + max(hosts.covariance[0, 0], 0))
    ordered = (
        spread * np.sort(_standardized(hosts.shape))[np.arange(normal.size) * len(hosts.shape) // normal.size]
    )
    low, high = 0.0, np.pi / 2
    for _ in range(BISECTIONS):  # Finds the dependence that gives the covariance which the sums showed.
        angle = (low + high) / 2
        drawn = _ranked_like(np.sin(angle) * known + np.cos(angle) * normal, ordered)
        low, high = (angle, high) if (drawn * known).mean() < explained else (low, angle)
    return np.asarray(hosts.expected.mean() + drawn)


def _quantiles(drawn: Vector) -> Vector:
    """One class's margins at evenly spaced quantiles, in the order of the class that they predict."""
    draws, margins = len(drawn), drawn.reshape(-1, drawn.shape[2])
    return margins[np.lexsort([margins.max(axis=1), margins.argmax(axis=1)])[draws // 2 :: draws]]


def _regression(actual: Vector, expected: Vector, variance: float) -> tuple[pa.Array, Vector]:
    """Labels and predictions that have just the estimated means and covariance."""
    covariance = np.cov(actual, expected, bias=True) + np.diag([0, variance])
    drawn = np.random.default_rng(0).normal(size=(len(actual), 2))
    left, _, right = np.linalg.svd(drawn - drawn.mean(axis=0), full_matrices=False)
    pairs = np.sqrt(len(actual)) * left @ right @ _root(covariance) + [actual.mean(), expected.mean()]
    return pa.array(pairs[:, 0]), pairs[:, 1:]
