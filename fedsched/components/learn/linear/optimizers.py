"""First-order optimizers. Each treats every weight alone, so each party runs one on its own weights."""

import math
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Vector = NDArray[np.float64]
Method = Literal["sgd", "rmsprop", "adam", "adagrad", "nesterov_momentum_sgd"]
Penalty = Literal["L2", "L1"] | None
InitMethod = Literal["zeros", "ones", "random_uniform", "random_normal"]


def initial_weights(method: InitMethod, shape: tuple[int, int], seed: int | None) -> Vector:
    """A seed gives what it gives in FATE: NumPy's legacy stream, begun anew for each party and class."""
    random, (count, width) = np.random.RandomState(seed), shape
    if method == "random_uniform":
        return np.tile(random.random(width), (count, 1))
    if method == "random_normal":
        return np.tile(random.standard_normal(width), (count, 1))
    return np.full(shape, 1.0 if method == "ones" else 0.0)


@dataclass
class Optimizer:
    """Turns gradients into weight updates, with a decaying learning rate and an L1 or L2 penalty."""

    method: Method
    learning_rate: float
    decay: float
    decay_sqrt: bool
    penalty: Penalty
    alphas: Vector  # The penalty's strength for each weight: zero for an intercept.
    state: dict[str, Any] = field(default_factory=dict, init=False)  # Of a method that needs no rate.
    _steps: int = field(default=0, init=False)
    _momentum: Vector | float = field(default=0.0, init=False)
    _squares: Vector | float = field(default=0.0, init=False)

    @property
    def memory(self) -> list[Any]:
        """What a checkpoint must hold."""
        return [self._steps, self._momentum, self._squares, self.state]

    @memory.setter
    def memory(self, saved: list[Any]) -> None:
        self._steps, self._momentum, self._squares, self.state = saved

    def penalty_loss(self, weights: Vector) -> Vector | float:
        """For each row of the weights."""
        if self.penalty is None:
            return 0.0
        return (weights**2 / 2 if self.penalty == "L2" else np.abs(weights)) @ self.alphas

    def penalty_gradient(self, weights: Vector) -> Vector | float:
        return self.alphas * weights if self.penalty == "L2" else 0.0

    def step(self, weights: Vector, gradient: Vector, iteration: int) -> Vector:
        """The next weights, from the gradient of the loss without its penalty."""
        slowdown = 1 + self.decay * iteration
        rate = self.learning_rate / (math.sqrt(slowdown) if self.decay_sqrt else slowdown)
        weights = weights - self._descent(gradient + self.penalty_gradient(weights), rate)
        if self.penalty == "L1":
            weights = np.sign(weights) * np.maximum(np.abs(weights) - rate * self.alphas, 0)
        return weights

    def _descent(self, gradient: Vector, rate: float) -> Vector:
        self._steps += 1
        match self.method:
            case "sgd":
                return rate * gradient
            case "rmsprop":
                self._squares = 0.99 * self._squares + 0.01 * gradient**2
                return rate * gradient / np.sqrt(self._squares + 1e-6)
            case "adagrad":
                self._squares = self._squares + gradient**2
                return rate * gradient / (np.sqrt(self._squares) + 1e-7)
            case "adam":
                self._momentum = 0.9 * self._momentum + 0.1 * gradient
                self._squares = 0.999 * self._squares + 0.001 * gradient**2
                spread = np.sqrt(self._squares / (1 - 0.999**self._steps)) + 1e-8
                return rate * self._momentum / (1 - 0.9**self._steps) / spread
            case "nesterov_momentum_sgd":
                self._momentum = 0.9 * self._momentum + rate * gradient
                return 0.9 * self._momentum + rate * gradient
