"""Clips each row's part in one party's gradients and losses, and adds noise to their sums."""

import math
from hashlib import sha256
from typing import Any

import numpy as np

from fedsched import Context
from fedsched.components.learn.linear.optimizers import Vector

# How the error e, the loss and the curvature share one sum's precision. The error decides the mean score, so it gets
# most. The curvature is |e|·(1 − |e|), small where e is large: 0.8·e² + 0.5·(4·curvature)² is never over 0.8.
SHARES = (0.8, 0.2, 0.5)
# The model is the mean of the later half of the iterations, so the earlier half leaves them some of its precision.
EARLY_PRECISION = 0.5


class GradientNoise:
    """Makes all the iterations of a training tell as much as one noisy gradient and one noisy loss would.

    Each of n sums gets √n times the usual deviation, so that even their mean has the usual one. Making this charges
    the budget for `gradients`, one for each score and batch, and for as many losses. `inputs` must stand for all
    that decides the training, at every party.
    """

    def __init__(self, ctx: Context, inputs: Any, gradients: int, rows: int, iterations: int) -> None:
        random, deviation = ctx.terms.growing_noise(
            inputs, series=inputs, columns=1, sums=2 * gradients, rows=rows
        )
        if deviation > ctx.terms.deviation:
            ctx.warn(
                "This party's updates have more noise than usual, since its table was trained on before, in another "
                "job or fold. On few rows, the model suffers. It can lift its noise with `--allow exact`."
            )
        self._secret, self._iterations = random.bytes(32), iterations
        self._clip, self._deviation = ctx.terms.clip, deviation * math.sqrt(iterations)

    @property
    def deviation(self) -> float:
        """Of the noise on each sum."""
        return self._deviation

    def sums(
        self, features: Vector, errors: Vector, losses: Vector, weights: Vector, place: tuple[int, int]
    ) -> tuple[Vector, Vector]:
        """A batch's summed gradient and loss for each score. `place` is the iteration and the batch's number.

        A row's gradient is clipped by its length, so the bound holds whatever the weights and the columns' scales.
        """
        random = self._random(weights, place)
        gradient, loss = self._clipped(features, errors, losses)
        return random.normal(gradient, self._deviation), random.normal(loss, self._deviation)

    def intercept_deviations(self, iteration: int) -> Vector:
        """Of the noise on the summed errors, losses and curvatures, which together cost as much as a loss alone."""
        early = self._iterations // 2
        late = (self._iterations - early * EARLY_PRECISION) / (self._iterations - early)
        precisions = np.array(SHARES) * (EARLY_PRECISION if iteration < early else late)
        return np.asarray(
            np.array([1, self._clip, 0.25]) * self._deviation / self._clip / np.sqrt(precisions)
        )

    def solver_sums(
        self, features: Vector, errors: Vector, losses: Vector, weights: Vector, iteration: int
    ) -> tuple[Vector, Vector]:
        """In place of `sums`: the features' gradient, and the errors, losses and curvatures, which fix the intercept."""
        random = self._random(weights, (iteration, 0))
        gradient, loss = self._clipped(features, errors, losses)
        errors = np.clip(np.nan_to_num(errors), -1, 1)
        sums = [errors.sum(axis=0), loss, (np.abs(errors) * (1 - np.abs(errors))).sum(axis=0)]
        return (
            random.normal(gradient, self._deviation),
            random.normal(sums, self.intercept_deviations(iteration)[:, None]),
        )

    def _clipped(self, features: Vector, errors: Vector, losses: Vector) -> tuple[Vector, Vector]:
        with np.errstate(over="ignore", divide="ignore"):
            limits = self._clip / np.linalg.norm(features, axis=1, keepdims=True)
        # Weights that overflow in one row must not fail the step.
        gradient = np.clip(np.nan_to_num(errors), -limits, limits).T @ features
        return gradient, np.clip(np.nan_to_num(losses), 0, self._clip).sum(axis=0)

    def _random(self, weights: Vector, place: tuple[int, int]) -> np.random.Generator:
        """A retry gets the same noise. Other weights never do, or a difference would cancel it."""
        seed = sha256(self._secret + repr(place).encode() + weights.tobytes()).digest()
        return np.random.default_rng(int.from_bytes(seed))
