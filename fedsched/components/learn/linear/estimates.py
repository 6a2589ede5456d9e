"""Estimates how a model's scores are distributed, from noisy sums alone, as a table of simulated rows."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike, NDArray

from fedsched.components import tables
from fedsched.components.learn import labels, scores
from fedsched.components.learn.linear.model import Model
from fedsched.components.learn.linear.optimizers import Vector

# Enough that chance moves an AUC by about 0.001.
DRAWS = 50_000
# A column's histogram has bins of this many standard deviations, and is simulated with this many rows.
BIN_WIDTH, SHAPE_ROWS = 0.5, 2000
BISECTIONS = 10
# With two classes, about this many rows stand for a larger class, and each gets this many draws.
CLASS_ROWS, ROW_DRAWS = 500, 100
# Noise can give sums that no labels have. The penalty then keeps the fit finite.
RIDGE, NEWTON_STEPS = 1e-5, 30

Codes = NDArray[np.int64]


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
        own = model.margins(table)
        binary = own.shape[1] == 1
        margins = _binary_margins(own[:, 0], codes, hosts) if binary else _normal_margins(own, codes, hosts)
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


def _normal_margins(own: Vector, codes: Codes, hosts: HostsPart) -> Vector:
    """With several scores, the hosts' part is taken to be normal about its regression."""
    normal = np.random.default_rng(0).normal(size=(-(-DRAWS // (2 * len(own))), *own.shape))
    drawn = own + hosts.expected + np.concatenate([normal, -normal]) @ _root(hosts.covariance)
    return np.concatenate([_quantiles(drawn[:, codes == code]) for code in np.unique(codes)])


def _binary_margins(own: Vector, codes: Codes, hosts: HostsPart) -> Vector:
    """Draws the hosts' part whatever the label, and then weighs each draw by how likely it makes the row's label.

    A label is an effect of the columns, so they are skewed within a class. A normal draw for each class would
    have the same moments, and an AUC that is too low by up to 0.01.
    """
    order, counts = np.lexsort([own, codes]), np.bincount(codes, minlength=2)
    steps = np.maximum(counts // CLASS_ROWS, 1)
    kept = [rows[step // 2 :: step] for rows, step in zip(np.split(order, counts[:1]), steps, strict=True)]
    rows = np.concatenate(kept)
    label, shares = codes[rows], np.repeat(counts / len(codes), list(map(len, kept)))
    shares = shares / np.bincount(label)[label]
    known, expected = _standardized(own), hosts.expected[:, 0] - hosts.expected.mean()
    spread = np.sqrt(expected.var() + max(hosts.covariance[0, 0], 0))
    expected = expected / (spread or 1)
    drawn = _joined(known[rows], shares, hosts.shape, (known * expected).mean())
    sums = np.array([codes, known * codes, expected * codes]).mean(axis=1)
    columns = np.stack(np.broadcast_arrays(1.0, known[rows], drawn), axis=-1)
    logits = columns @ _logistic(columns.reshape(-1, 3), np.tile(shares, len(drawn)) / len(drawn), sums)
    weights = np.exp(-np.logaddexp(0, np.where(label, -logits, logits))) + 1e-300
    weights /= weights.sum(axis=0)
    margins = own[rows] + hosts.expected.mean() + spread * drawn
    found = []
    for code in np.flatnonzero(counts):
        values, mass = margins[:, label == code].ravel(), weights[:, label == code].ravel()
        places = np.argsort(values)
        wanted = (np.arange(counts[code]) + 0.5) / counts[code] * mass.sum()
        found.append(values[places][np.searchsorted(np.cumsum(mass[places]), wanted)])
    return np.concatenate(found)[:, None]


def _joined(known: Vector, shares: Vector, shape: Vector, correlation: float) -> Vector:
    """Standardized draws for each row, which a Gaussian copula gives this shape and this correlation with `known`."""
    normal = np.random.default_rng(0).normal(size=(ROW_DRAWS // 2, len(known)))
    normal, mass = np.concatenate([normal, -normal]), np.tile(shares, ROW_DRAWS) / ROW_DRAWS
    ordered = np.sort(_standardized(shape if np.ptp(shape) else normal.ravel()))
    low, high = -np.pi / 2, np.pi / 2
    for _ in range(BISECTIONS):
        angle = (low + high) / 2
        latent = np.sin(angle) * known + np.cos(angle) * normal
        below = np.cumsum(mass[np.argsort(latent, axis=None)]) * (len(ordered) - 1e-3)
        drawn = _ranked_like(latent, ordered[below.astype(np.int64)])
        low, high = (angle, high) if drawn.mean(axis=0) @ (known * shares) < correlation else (low, angle)
    return drawn


def _logistic(columns: Vector, mass: Vector, sums: Vector) -> Vector:
    """The weights of the logistic regression whose positives' columns have these sums, by Newton's method."""

    def loss(at: Vector) -> float:
        return float(mass @ np.logaddexp(0, columns @ at) - sums @ at + RIDGE * at @ at / 2)

    at = np.zeros(len(sums))
    for _ in range(NEWTON_STEPS):
        chances = np.exp(-np.logaddexp(0, -columns @ at))
        gradient = (mass * chances) @ columns - sums + RIDGE * at
        hessian = columns.T * (mass * chances * (1 - chances)) @ columns + RIDGE * np.eye(len(at))
        step, before = np.linalg.solve(hessian, gradient), loss(at)
        if step @ gradient < 1e-9:
            break
        while loss(at - step) > before:
            step = step / 2
        at = at - step
    return at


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
