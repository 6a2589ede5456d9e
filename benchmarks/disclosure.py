"""Measures how many labels a host guesses when it spends its whole budget on a linear model's noisy sums.

The labels are fair coin tosses, so 50% is chance. The host's columns are bounded by the product's own code, and the
guest's noise is added in the clear: encryption changes no sum. The host adds no noise, and guesses by ridge regression.
"""

import numpy as np

from benchmarks.report import Figure, finish
from fedsched.components.learn.linear.bounding import Bounded
from fedsched.core.terms import CLIP, NOISE, ROWS_PER_SUM, Terms

TRIALS = 2000


def guessed(random, jobs):
    """For each row, the share of trials in which the sums of these jobs' columns give its label."""
    extremes = Terms().min_cell - 1
    values = np.column_stack(
        [Bounded.of(job, np.full(job.shape[1], extremes), CLIP, NOISE).values for job in jobs]
    )
    rows, count = values.shape
    signs = random.choice([-1.0, 1.0], (rows, TRIALS))
    sums = values.T @ signs + random.normal(0, NOISE, (count, TRIALS))
    guesses = values @ np.linalg.solve(values.T @ values + NOISE**2 * np.eye(count), sums)
    return 100 * (guesses * signs > 0).mean(axis=1)


def figures(rows):
    random, sums = np.random.default_rng(0), rows // ROWS_PER_SUM - 1  # One sum pays for reading the input.
    columns = random.normal(size=(rows, sums))
    # Pairs of columns that cancel in every row but the first.
    aimed = np.column_stack([columns[:, : sums // 2], -columns[:, : sums // 2]])
    aimed[0] = CLIP
    yield Figure(f"{rows} rows: all labels", guessed(random, [columns]).mean(), "%")
    yield Figure(f"{rows} rows: one chosen row, one job", guessed(random, [aimed])[0], "%")
    series = np.split(aimed, aimed.shape[1], axis=1)
    yield Figure(f"{rows} rows: one chosen row, a job for each column", guessed(random, series)[0], "%")


if __name__ == "__main__":
    finish([figure for rows in (200, 600, 2000) for figure in figures(rows)])
