"""A benchmark's table, and its exit status."""

import os
import sys
from dataclasses import dataclass

from rich.console import Console
from rich.table import Table


@dataclass(frozen=True)
class Figure:
    name: str
    value: float
    unit: str
    at_most: float | None = None
    at_least: float | None = None

    @property
    def missed(self):
        return (self.at_most is not None and self.value > self.at_most) or (
            self.at_least is not None and self.value < self.at_least
        )

    @property
    def target(self):
        bounds = (("≤", self.at_most), ("≥", self.at_least))
        return ", ".join(f"{sign} {bound:g} {self.unit}" for sign, bound in bounds if bound is not None)


def finish(figures):
    """Exits with status 1 if a target was missed."""
    table = Table("Figure", "Measured", "Target", "Verdict", box=None)
    for figure in figures:
        verdict = "missed" if figure.missed else "met"
        target = (figure.target, verdict) if figure.target else ()
        table.add_row(figure.name, f"{figure.value:,.2f} {figure.unit}", *target)
    Console(width=140).print(table)
    loads = ", ".join(f"{load:.1f}" for load in os.getloadavg())
    print(f"{os.cpu_count()} CPUs; load average over 1, 5 and 15 minutes: {loads}")
    sys.exit(any(figure.missed for figure in figures))
