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

    @property
    def missed(self):
        return self.at_most is not None and self.value > self.at_most


def finish(figures):
    """Exits with status 1 if a target was missed."""
    table = Table("Figure", "Measured", "Target", "Verdict", box=None)
    for figure in figures:
        verdict = "missed" if figure.missed else "met"
        target = () if figure.at_most is None else (f"≤ {figure.at_most:g} {figure.unit}", verdict)
        table.add_row(figure.name, f"{figure.value:,.2f} {figure.unit}", *target)
    Console(width=120).print(table)
    loads = ", ".join(f"{load:.1f}" for load in os.getloadavg())
    print(f"{os.cpu_count()} CPUs; load average over 1, 5 and 15 minutes: {loads}")
    sys.exit(any(figure.missed for figure in figures))
