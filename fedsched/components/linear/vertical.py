"""Gradient descent on a quadratic loss, where each party holds some of the columns of the same rows.

A row's residual is d = curvature·Σ Xw − target, summed over the parties, and a party's gradient is Xᵀd / rows.
Each party's part of d leaves it only under its own key; the others multiply it by their Xᵀ while encrypted.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedsched import Context, StepError
from fedsched.components.crypto import paillier, products
from fedsched.components.linear.optimizers import Optimizer, Vector
from fedsched.components.linear.stopping import Stopping
from fedsched.components.star import Star

Rows = NDArray[np.int64]


@dataclass(frozen=True)
class Objective:
    """The loss is offset + mean(d²) / (2·curvature)."""

    curvature: float
    offset: float
    features: NDArray[np.float64]
    targets: Vector | None  # Only the guest has them.


class Products:
    """Gives each party its matrixᵀ times the sum of all the parties' vectors."""

    def __init__(self, star: Star, key_length: int) -> None:
        self._star = star
        self._key = paillier.PrivateKey.generate(key_length) if star.others else None
        self._public_keys = star.share("public_key", {"n": self._key.n}) if self._key else {}

    def multiply(self, matrix: NDArray[np.float64], vector: Vector) -> Vector:
        total = matrix.T @ vector
        if self._key is None:
            return total
        encoded = products.Matrix.encode(matrix)
        vectors = self._star.share("encrypted_rows", products.encrypt_vector(self._key, vector))
        masked, masks = {}, {}
        for owner, key in self._public_keys.items():
            masked[owner], masks[owner] = products.masked_product(key["n"], vectors[owner], encoded)
        requests = self._star.exchange("masked_sums", masked)
        answers = {asker: paillier.decrypt(self._key, request) for asker, request in requests.items()}
        for owner, plaintexts in self._star.exchange("decrypted_sums", answers).items():
            total += products.unmask(self._public_keys[owner]["n"], plaintexts, masks[owner], encoded)
        return total


def agree_batches(star: Star, rows: int, batch_size: int, random: np.random.Generator) -> list[Rows]:
    """Batches of nearly equal size. They never change, since each new grouping would reveal more sums."""
    if batch_size == -1 or batch_size >= rows:
        return [np.arange(rows)]
    return np.array_split(star.announce("row_order", random.permutation(rows)), math.ceil(rows / batch_size))


def train(
    ctx: Context,
    star: Star,
    objective: Objective,
    weights: Vector,
    batches: list[Rows],
    optimizer: Optimizer,
    stopping: Stopping,
    max_iter: int,
    key_length: int,
) -> tuple[Vector, dict[str, Any]]:
    """Returns this party's weights, and how the training went."""
    # The guest's targets ride along as one more column, with the weight −1: its part of d is then a plain
    # product like a host's, and Σd² is the sum of each party's coefficients times its own Xᵀd.
    columns, fixed = objective.features, []
    if objective.targets is not None:
        columns, fixed = np.column_stack([columns, objective.targets]), [-1.0]
    if star.others and min(map(len, batches)) <= columns.shape[1]:
        raise StepError(
            f"A batch has so few rows that the {ctx.role} could solve its gradient for its partners' values "
            "in each row. Raise `batch_size` well above its number of columns, or train on more rows."
        )
    joint = Products(star, key_length)
    for iteration in range(max_iter):
        before, loss_share = weights, 0.0
        for index, rows in enumerate(batches):
            batch, coefficients = columns[rows], np.append(objective.curvature * weights, fixed)
            residuals = batch @ coefficients
            if not (np.abs(residuals) < products.VECTOR_LIMIT).all():
                raise StepError(
                    "Training diverged. Lower `learning_rate`, or set `standardize` in data_transform."
                )
            means = joint.multiply(batch, residuals) / len(rows)
            batch_loss = coefficients @ means / (2 * objective.curvature) + optimizer.penalty_loss(weights)
            loss_share += float(batch_loss) * len(rows) / len(columns)
            weights = optimizer.step(weights, means[: len(weights)], iteration)
            ctx.progress((iteration + (index + 1) / len(batches)) / max_iter)

        share = {"loss": loss_share, "squared_change": float(np.sum((weights - before) ** 2))}
        converged = False
        if shares := star.gather("loss_share", share):
            loss = objective.offset + sum(share["loss"] for share in shares)
            ctx.metric("loss", loss, iteration=iteration)
            converged = stopping.converged(loss, math.sqrt(sum(share["squared_change"] for share in shares)))
        if converged := star.announce("converged", converged):
            break
    return weights, {"iterations": iteration + 1, "converged": converged}
