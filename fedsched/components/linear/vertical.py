"""Gradient descent on a quadratic loss, where each party holds some of the columns of the same rows.

A row's residual is d = curvature·Σ Xw − target, summed over the parties. A party's gradient is Xᵀd / rows.
As d is linear in the weights, the rows are needed under encryption only once, and not in every iteration.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedsched import Context, StepError
from fedsched.components.crypto import paillier, products, spreading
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


@dataclass(frozen=True)
class Keys:
    own: paillier.PrivateKey
    moduli: dict[int, int]  # Each partner's public key.

    @classmethod
    def exchange(cls, star: Star, key_length: int) -> "Keys":
        own = paillier.PrivateKey.generate(key_length)
        return cls(own, {member: key["n"] for member, key in star.share("public_key", {"n": own.n}).items()})


class Batch:
    """This party's columns of some rows, and its share of their product with each partner's columns."""

    def __init__(
        self, star: Star, keys: Keys, columns: NDArray[np.float64], spread: spreading.Spread
    ) -> None:
        self.rows = len(columns)
        self._star, self._keys, self._columns, self._spread = star, keys, columns, spread
        self._matrix = matrix = products.Matrix.encode(columns)
        self._shares: dict[int, products.Share] = {}
        # Of each two members, the earlier encrypts and the later multiplies.
        later = [member for member in star.others if member > star.me]
        own = (
            {"columns": columns.shape[1], "rows": products.encrypt_rows(keys.own, matrix, spread)}
            if later
            else None
        )
        offers = star.exchange("encrypted_rows", {m: own if m in later else None for m in star.others})
        replies: dict[int, Any] = dict.fromkeys(star.others)
        for member, offer in offers.items():
            if offer is not None:
                replies[member], self._shares[member] = products.split(
                    keys.moduli[member], offer["rows"], offer["columns"], matrix, spread
                )
        replies = star.exchange("encrypted_share", replies)
        self._shares |= {
            member: products.open_share(keys.own, replies[member], matrix, spread) for member in later
        }

    def correlate(self, coefficients: Vector) -> Vector:
        """Xᵀd, where d is the sum of every party's columns times its coefficients."""
        star, keys, shares = self._star, self._keys, self._shares
        try:
            vector = self._matrix.scale(coefficients)
        except OverflowError:
            raise StepError(
                "Training diverged. Lower `learning_rate`, or set `standardize` in data_transform."
            ) from None
        total = self._columns.T @ (self._columns @ coefficients)
        if not star.others:
            return total
        requests, masks = {}, {}
        for member, theirs in star.share("encrypted_weights", paillier.encrypt(keys.own, vector)).items():
            requests[member], masks[member] = products.ask(
                keys.moduli[member], theirs, shares[member], self._spread
            )
        answers = {
            member: products.answer(keys.own, request, vector, shares[member])
            for member, request in star.exchange("masked_sums", requests).items()
        }
        for member, plaintexts in star.exchange("decrypted_sums", answers).items():
            total += products.unmask(keys.moduli[member], plaintexts, masks[member], self._matrix)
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
    keys = Keys.exchange(star, key_length)
    prepared = []
    for rows in batches:
        prepared.append(Batch(star, keys, columns[rows], spreading.over_cores(ctx)))
        ctx.progress(len(prepared) / len(batches) / 2)
    for iteration in range(max_iter):
        before, loss_share = weights, 0.0
        for batch in prepared:
            coefficients = np.append(objective.curvature * weights, fixed)
            means = batch.correlate(coefficients) / batch.rows
            batch_loss = coefficients @ means / (2 * objective.curvature) + optimizer.penalty_loss(weights)
            loss_share += float(batch_loss) * batch.rows / len(columns)
            weights = optimizer.step(weights, means[: len(weights)], iteration)
        ctx.progress((1 + (iteration + 1) / max_iter) / 2)

        share = {"loss": loss_share, "squared_change": float(np.sum((weights - before) ** 2))}
        converged = False
        if shares := star.gather("loss_share", share):
            loss = objective.offset + sum(share["loss"] for share in shares)
            ctx.metric("loss", loss, iteration=iteration)
            converged = stopping.converged(loss, math.sqrt(sum(share["squared_change"] for share in shares)))
        if converged := star.announce("converged", converged):
            break
    return weights, {"iterations": iteration + 1, "converged": converged}
