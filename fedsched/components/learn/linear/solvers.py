"""Steps that need no learning rate, for a logistic loss whose whole gradient every party knows.

Each keeps what it must remember in `state`, which a checkpoint holds.
"""

from typing import Any

import numpy as np

from fedsched.components.learn.linear.optimizers import Vector

PAIRS_KEPT = 20
# The length of the first step under noise, in standardized weights.
NOISY_REACH = 1.5


def lbfgs(state: dict[str, Any], point: Vector, loss: float, gradient: Vector) -> tuple[Vector, bool]:
    """One score's next weights by L-BFGS (Nocedal, 1980), and whether the last step lowered the loss.

    If it did not, the next weights are a shorter step from the same place.
    """
    pairs = state.setdefault("pairs", [])
    if "point" in state:
        moved, change = point - state["point"], gradient - state["gradient"]
        if loss > state["loss"] + 1e-12:
            return state["point"] + moved / 4, False
        if moved @ change > 1e-18:
            pairs[:] = [*pairs, [moved, change]][-PAIRS_KEPT:]
    state |= {"point": point, "loss": loss, "gradient": gradient}
    step, shares = gradient, []
    for moved, change in reversed(pairs):
        shares.append(moved @ step / (moved @ change))
        step = step - shares[-1] * change
    if pairs:
        step = step * (pairs[-1][0] @ pairs[-1][1]) / (pairs[-1][1] @ pairs[-1][1])
    else:
        step = step / max(float(np.linalg.norm(gradient)), 0.25)
    for (moved, change), share in zip(pairs, reversed(shares), strict=True):
        step = step + moved * (share - change @ step / (moved @ change))
    longest = max(2.0, float(np.linalg.norm(point)))
    return point - step / max(1.0, float(np.linalg.norm(step)) / longest), True


def averaged_descent(
    state: dict[str, Any], gradient: Vector, curvature: Vector, features: int, iteration: int, iterations: int
) -> Vector:
    """Moves `state["point"]` against a noisy gradient, and returns its mean over the second half of the iterations.

    The features' rate is that of AdaGrad-Norm, and the intercept takes damped Newton steps.
    """
    own, intercept = np.hsplit(gradient, [features])
    state["squares"] = state.get("squares", 1e-12) + (own**2).sum(axis=1)
    rates = np.minimum(NOISY_REACH / np.sqrt(state["squares"]), 1 / curvature)
    newton = np.clip(max(0.5, 1 - iteration / 12) * intercept / curvature[:, None], -1.5, 1.5)
    state["point"] = state["point"] - np.column_stack([rates[:, None] * own, newton])
    mean = state.get("mean", state["point"])
    state["mean"] = mean + (state["point"] - mean) / max(1, iteration + 1 - iterations // 2)
    return np.asarray(state["mean"])
