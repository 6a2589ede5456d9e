"""When training ends early. The arbiter decides, if the step has one, and otherwise the guest."""

from typing import Literal

from fedsched import Context

EarlyStop = Literal["diff", "weight_diff", "abs"]


class Stopping:
    def __init__(self, ctx: Context, rule: EarlyStop, tol: float) -> None:
        self._ctx, self._rule, self._tol = ctx, rule, tol
        self._previous_loss = float("inf")

    def converged(self, loss: float, weight_change: float) -> bool:
        """At the guest, after each iteration."""
        if not self._ctx.parties.get("arbiter"):
            return self._decide(loss, weight_change)
        self._ctx.send("iteration", {"loss": loss, "weight_change": weight_change}, to="arbiter")
        return all(self._ctx.recv("converged", source="arbiter").values())

    def dismiss_arbiter(self) -> None:
        """At the guest, once no more iterations will come."""
        if self._ctx.parties.get("arbiter"):
            self._ctx.send("iteration", None, to="arbiter")

    def arbitrate(self) -> None:
        """The arbiter's whole task."""
        while report := next(iter(self._ctx.recv("iteration", source="guest").values())):
            self._ctx.send("converged", self._decide(report["loss"], report["weight_change"]), to="guest")

    def _decide(self, loss: float, weight_change: float) -> bool:
        measures = {"diff": abs(loss - self._previous_loss), "weight_diff": weight_change, "abs": loss}
        self._previous_loss = loss
        return measures[self._rule] < self._tol
