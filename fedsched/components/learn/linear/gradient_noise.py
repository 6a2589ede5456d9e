"""Clips each row's part in one party's gradients and losses, and adds noise to their sums."""

import math
from hashlib import sha256
from typing import Any

import numpy as np

from fedsched import Context
from fedsched.components.learn.linear.optimizers import Vector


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
        self._secret = random.bytes(32)
        self._clip, self._deviation = ctx.terms.clip, deviation * math.sqrt(iterations)

    def sums(
        self, features: Vector, errors: Vector, losses: Vector, weights: Vector, place: tuple[int, int]
    ) -> tuple[Vector, Vector]:
        """A batch's summed gradient and loss for each score. `place` is the iteration and the batch's number.

        A row's gradient is clipped by its length, so the bound holds whatever the weights and the columns' scales.
        """
        with np.errstate(over="ignore", divide="ignore"):
            limits = self._clip / np.linalg.norm(features, axis=1, keepdims=True)
        # Weights that overflow in one row must not fail the step.
        gradient = np.clip(np.nan_to_num(errors), -limits, limits).T @ features
        loss = np.clip(np.nan_to_num(losses), 0, self._clip).sum(axis=0)
        # A retry gets the same noise. Other weights never do, or a difference would cancel it.
        seed = sha256(self._secret + repr(place).encode() + weights.tobytes()).digest()
        random = np.random.default_rng(int.from_bytes(seed))
        return random.normal(gradient, self._deviation), random.normal(loss, self._deviation)
