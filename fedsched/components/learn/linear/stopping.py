"""Decides when training has converged: at the arbiter if the step has one, and otherwise at the guest."""

from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from fedsched import Context
from fedsched.components.learn.linear.optimizers import Vector

EarlyStop = Literal["diff", "weight_diff", "abs"]


class Stopping:
    """Applies the convergence rule, and carries the guest's messages to and from the arbiter."""

    def __init__(self, ctx: Context, rule: EarlyStop, tol: float) -> None:
        self._ctx, self._rule, self._tol = ctx, rule, tol
        self._has_arbiter = bool(ctx.parties.get("arbiter"))

    def converged(self, loss: Vector, previous_loss: Vector, weight_change: Vector) -> NDArray[np.bool_]:
        """At the guest, after each iteration. There is a value for each row of the model's weights."""
        report = {"loss": loss, "previous_loss": previous_loss, "weight_change": weight_change}
        if not self._has_arbiter:
            return self._decide(report)
        self._ctx.send("iteration", report, to="arbiter")
        return np.asarray(np.all(list(self._ctx.recv("converged", source="arbiter").values()), axis=0))

    def checkpoint_arbiter(self, number: int) -> None:
        """At the guest. A checkpoint counts only if every task has it, even one with nothing to save."""
        if self._has_arbiter:
            self._ctx.send("iteration", {"checkpoint": number}, to="arbiter")

    def dismiss_arbiter(self) -> None:
        """At the guest, once no more iterations will come."""
        if self._has_arbiter:
            self._ctx.send("iteration", None, to="arbiter")

    def arbitrate(self) -> None:
        """The arbiter's whole task."""
        while report := next(iter(self._ctx.recv("iteration", source="guest").values())):
            if "checkpoint" in report:
                self._ctx.checkpoint(report["checkpoint"], None)
            else:
                self._ctx.send("converged", self._decide(report), to="guest")

    def _decide(self, report: dict[str, Any]) -> NDArray[np.bool_]:
        measures = {
            "diff": np.abs(report["loss"] - report["previous_loss"]),
            "weight_diff": report["weight_change"],
            "abs": report["loss"],
        }
        return np.asarray(measures[self._rule] < self._tol)
