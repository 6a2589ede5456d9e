"""Turns a linear classifier's margins into probabilities, by Platt's method (1999) for any number of classes."""

import numpy as np
from numpy.typing import NDArray

from fedsched.components.learn.linear.optimizers import Vector

STEPS_MAX = 100
# Keeps the rows' order where the margins say nothing, or the opposite of the truth.
SLOPE_MIN = 1e-6


def probabilities(margins: Vector, calibration: Vector) -> Vector:
    """`calibration` has a row of slopes and a row of offsets, with a column for each score."""
    return np.exp(_log_chances(margins * calibration[0] + calibration[1])[:, -margins.shape[1] :])


def fit(margins: Vector, codes: NDArray[np.int64]) -> Vector:
    """The likeliest slopes and offsets, by Newton's method. `codes` has each row's class."""
    rows, count = margins.shape
    classes = max(count, 2)
    # One made-up row, with the classes' shares as its label, keeps the slopes finite if the classes are separable.
    shares = (np.bincount(codes, minlength=classes) + 0.01) / (rows + 0.01 * classes)
    targets = (np.eye(classes)[codes] * rows + shares) / (rows + 1)
    centres, scales = margins.mean(axis=0), margins.std(axis=0)
    scales = np.where(scales > 1e-12, scales, 1)
    values = (margins - centres) / scales
    columns, same_score = np.column_stack([values, np.ones_like(values)]), np.tile(np.eye(count), (2, 2))

    def loss(at: Vector) -> float:
        return -float((targets * _log_chances(values * at[0] + at[1])).sum() / rows)

    def newton(at: Vector, free: NDArray[np.bool_]) -> Vector:
        for _ in range(STEPS_MAX):
            chances = probabilities(values, at)
            gradient = (columns * np.tile(chances - targets[:, -count:], 2)).mean(axis=0) * free
            weighted = columns * np.tile(chances, 2)
            hessian = (weighted.T @ columns * same_score - weighted.T @ weighted) * np.outer(free, free)
            step = np.linalg.solve(hessian / rows + 1e-9 * np.eye(2 * count), gradient)
            if step @ gradient < 1e-14:
                break
            move, before = step.reshape(2, count), loss(at)
            while loss(at - move) > before:
                move = move / 2
            at = at - move
        return at

    slopes, offsets = newton(np.zeros((2, count)), np.full(2 * count, True))
    if count == 1 and slopes[0] < SLOPE_MIN:
        slopes, offsets = newton(np.array([[SLOPE_MIN], [0]]), np.array([False, True]))
    return np.array([slopes / scales, offsets - slopes * centres / scales])


def _log_chances(logits: Vector) -> Vector:
    """A column for each class. With one score, the smaller label's logit is 0."""
    if logits.shape[1] == 1:
        logits = np.column_stack([np.zeros(len(logits)), logits])
    return np.asarray(logits - np.logaddexp.reduce(logits, axis=1, keepdims=True))
