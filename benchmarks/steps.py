"""How the CPU time of the steps that work at one party grows with a table: python -m benchmarks.steps"""

import time

import numpy as np
import pyarrow as pa

from benchmarks.report import Figure, finish
from fedsched.components.prepare.data_split import homo_data_split
from fedsched.components.prepare.data_transform import data_transform
from fedsched.components.prepare.encode import encode
from fedsched.components.prepare.feature_scale import feature_scale
from fedsched.components.prepare.union import union
from fedsched.components.statistics.data_statistics import data_statistics
from fedsched.testing import run

STEPS = (
    (data_transform, {"missing_fill": "mean", "standardize": True}),
    (feature_scale, {}),
    (data_statistics, {}),
    (homo_data_split, {}),
    (union, {}),
    (encode, {"method": "ordinal"}),
)
# Each is a name, two tables' rows and columns, and the most that the second may cost over the first.
COMPARISONS = (
    ("10 times the rows", (6000, 50), (60000, 50), 12),
    ("10 times the columns", (600, 500), (600, 5000), 12),
    ("the same cells in 5,000 columns", (60000, 50), (600, 5000), 3),
)


def table(rows, columns):
    values = np.random.default_rng(0).integers(0, 5, (columns, rows)).astype(float)
    return pa.table({"id": np.arange(rows).astype(str), **{f"x{n}": each for n, each in enumerate(values)}})


def cpu_seconds(step, parameters, data):
    started = time.process_time()
    run(step, inputs={"guest": {"data": data}}, parameters=parameters)
    return time.process_time() - started


def main():
    tables = {shape: table(*shape) for _, *shapes, _ in COMPARISONS for shape in shapes}
    figures = []
    for step, parameters in STEPS:
        cpu_seconds(step, parameters, table(100, 2))  # Pays for imports.
        spent = {shape: cpu_seconds(step, parameters, data) for shape, data in tables.items()}
        figures += [
            Figure(
                f"{step.declared.name}: {name} ({spent[large]:.2f} s)", spent[large] / spent[small], "x", most
            )
            for name, small, large, most in COMPARISONS
        ]
    finish(figures)


if __name__ == "__main__":
    main()
