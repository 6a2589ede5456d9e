"""Converts between a model in its columns' own units and the standardized one that is trained."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from fedsched.components.learn.linear.optimizers import Vector


def magnitudes(columns: Vector) -> Vector:
    """For each column, a power of two that divides it exactly into values whose squares cannot overflow."""
    return np.asarray(np.ldexp(1.0, np.frexp(np.abs(columns).max(axis=0, initial=0))[1] - 1))


def moments(columns: Vector) -> tuple[Vector, Vector]:
    """Each column's mean and standard deviation. That of a constant column is exactly 0."""
    sizes = magnitudes(columns)
    shifted = columns / sizes - columns[0] / sizes
    return columns[0] + shifted.mean(axis=0) * sizes, shifted.std(axis=0) * sizes


def divided(above: Vector, scales: Vector) -> Vector:
    """0 where the scale is 0: a constant column is not trained."""
    return np.asarray(above / np.where(scales > 0, scales, np.inf))


@dataclass(frozen=True)
class Scaling:
    """A party's features as `centres + scales * standardized`, and a margin as `shift + unit * standardized`."""

    centres: Vector
    scales: Vector
    shift: Vector | float = 0.0
    unit: float = 1.0
    # Where columns are split, adds up all parties' values for the party with the intercept.
    total: Callable[[Vector], Vector] = np.asarray

    @classmethod
    def none(cls, width: int) -> "Scaling":
        return cls(np.zeros(width), np.ones(width))

    def features(self, features: Vector) -> Vector:
        """An intercept's column, which follows the others, stays as it is."""
        own, ones = np.hsplit(features, [len(self.scales)])
        return np.column_stack([divided(own - self.centres, self.scales), ones])

    def standardized(self, weights: Vector) -> Vector:
        own, intercept = np.hsplit(weights, [len(self.scales)])
        offset = self.total(own @ self.centres) - self.shift
        return np.column_stack([own * self.scales, intercept + offset[:, None]]) / self.unit

    def restored(self, weights: Vector) -> Vector:
        own, intercept = np.hsplit(weights * self.unit, [len(self.scales)])
        own = divided(own, self.scales)
        offset = self.total(own @ self.centres) - self.shift
        return np.column_stack([own, intercept - offset[:, None]])


def about(means: Vector, deviations: Vector, centred: bool) -> tuple[Vector, Vector]:
    """Centres and scales. A model without an intercept cannot take up an offset, so it is only scaled."""
    return (means, deviations) if centred else (np.zeros_like(means), np.hypot(means, deviations))
