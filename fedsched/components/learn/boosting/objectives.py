"""The losses that trees are fitted to. A margin is the sum of the trees, with a column for each tree of a round."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from fedsched.components.features.binning.cuts import Floats
from fedsched.components.learn.scores import sigmoid

Name = Literal["cross_entropy", "lse", "lae", "huber", "fair", "log_cosh"]


@dataclass(frozen=True)
class Objective:
    """A loss function, with its first and second derivatives."""

    name: Name
    scale: float  # Huber's δ, or the fair loss's c.

    def start(self, targets: Floats) -> float:
        """The margin of a regression before its first tree."""
        return float(np.median(targets) if self.name == "lae" else np.mean(targets))

    def scores(self, margins: Floats) -> Floats:
        if margins.shape[1] > 1:
            return np.asarray(np.exp(margins - np.logaddexp.reduce(margins, axis=1, keepdims=True)))
        return sigmoid(margins[:, 0]) if self.name == "cross_entropy" else margins[:, 0].copy()

    def evaluate(self, margins: Floats, targets: Floats) -> tuple[float, Floats, Floats]:
        """The mean loss, and each row's first and second derivatives. `targets` is shaped like `margins`."""
        error, scale = margins - targets, self.scale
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
                losses, first, second = size, np.sign(error), ones
            case "huber":
                root = np.hypot(1, error / scale)
                losses, first, second = scale**2 * (root - 1), error / root, root**-3
            case "fair":
                losses = scale * size - scale**2 * np.log1p(size / scale)
                first, second = scale * error / (size + scale), (scale / (size + scale)) ** 2
            case "log_cosh":
                losses, first = np.logaddexp(error, -error) - np.log(2), np.tanh(error)
                second = 1 - first**2
        return float(losses.mean()), first, second
