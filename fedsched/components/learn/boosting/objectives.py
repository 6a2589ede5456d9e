"""The losses that trees are fitted to. A margin is the sum of the trees, with a column for each tree of a round."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from fedsched.components.features.binning.cuts import Floats
from fedsched.components.learn.scores import sigmoid

Name = Literal["cross_entropy", "lse", "lae", "huber", "fair", "log_cosh"]


@dataclass(frozen=True)
class Objective:
    """A loss function, with its first and second derivatives."""

    name: Name
    scale: float | None  # Huber's δ, or the fair loss's c, in the label's units. None means `unit`.
    unit: float = 1.0  # Errors are measured in this, so that no limit depends on the label's units.

    def suited_to(self, targets: Floats) -> "Objective":
        """A regression's unit is the labels' mean distance from their median."""
        if self.name == "cross_entropy":
            return self
        return replace(self, unit=float(np.abs(targets - np.median(targets)).mean()) or 1.0)

    def constant(self, targets: Floats) -> Floats:
        """The margins of a model with no tree: the classes' log-odds, or a regression's mean or median."""
        if self.name != "cross_entropy":
            return np.asarray(targets.mean(axis=0) if self.name == "lse" else np.median(targets, axis=0))
        shares = np.clip(targets.mean(axis=0), 0.1 / len(targets), 1 - 0.1 / len(targets))
        return np.asarray(np.log(shares if len(shares) > 1 else shares / (1 - shares)))

    def scores(self, margins: Floats) -> Floats:
        if margins.shape[1] > 1:
            return np.asarray(np.exp(margins - np.logaddexp.reduce(margins, axis=1, keepdims=True)))
        return sigmoid(margins[:, 0]) if self.name == "cross_entropy" else margins[:, 0].copy()

    def evaluate(self, margins: Floats, targets: Floats) -> tuple[float, Floats, Floats]:
        """The mean loss, and each row's derivative and curvature. `targets` is shaped like `margins`.

        A robust loss is nearly straight far from the label, where a Newton step would have no bound. So its curvature is
        that of the parabola which touches it from above: the derivative over the error.
        """
        error, scale = (margins - targets) / self.unit, (self.scale or self.unit) / self.unit
        size, ones = np.abs(error), np.ones_like(error)
        match self.name:
            case "cross_entropy":
                chances = self.scores(margins).reshape(margins.shape)
                rivals = margins if margins.shape[1] > 1 else np.column_stack([margins, 0 * margins])
                losses = np.logaddexp.reduce(rivals, axis=1) - (margins * targets).sum(axis=1)
                first, second = chances - targets, chances * (1 - chances)
            case "lse":
                losses, first, second = error**2, 2 * error, 2 * ones
            case "lae":
                losses, first, second = size, np.sign(error) * (size > 1e-9), ones
            case "huber":
                root = np.hypot(1, error / scale)
                losses, first, second = scale**2 * (root - 1), error / root, 1 / root
            case "fair":
                losses = scale * size - scale**2 * np.log1p(size / scale)
                first, second = scale * error / (size + scale), scale / (size + scale)
            case "log_cosh":
                losses, first = np.logaddexp(error, -error) - np.log(2), np.tanh(error)
                second = np.divide(first, error, out=ones, where=error != 0)
        return float(losses.mean()), first, second
