"""Measures how many labels a host guesses when it spends its whole budget on a linear model's noisy sums.

The labels are fair coin tosses, so 50% is chance. The host's columns are bounded by the product's own code, and the
guest's noise is added in the clear: encryption changes no sum. The host adds no noise, and guesses by ridge regression.
"""

import numpy as np

from benchmarks.report import Figure, finish
from fedsched.components.learn.linear.bounding import Bounded
from fedsched.core.terms import CLIP, NOISE, ROWS_PER_SUM, Terms, grown_deviation

TRIALS = 2000


def guessed(random, jobs):
    """For each row, the share of trials in which the sums of these jobs' columns give its label."""
    extremes = Terms().min_cell - 1
    values = np.column_stack(
        [Bounded.of(job, np.full(job.shape[1], extremes), CLIP, NOISE).values for job in jobs]
    )
    widths = [job.shape[1] for job in jobs]
    deviations = np.repeat([grown_deviation(earlier, width) for earlier, width in enumerate(widths)], widths)
    rows, count = values.shape
    signs = random.choice([-1.0, 1.0], (rows, TRIALS))
    sums = values.T @ signs + random.normal(0, deviations[:, None], (count, TRIALS))
    guesses = values @ np.linalg.solve(values.T @ values + np.diag(deviations**2), sums)
    return 100 * (guesses * signs > 0).mean(axis=1)


def figures(rows):
    random, sums = np.random.default_rng(0), rows // ROWS_PER_SUM - 1  # One sum pays for reading the input.
    columns = random.normal(size=(rows, sums))
    # Pairs of columns that cancel in every row but the first.
    aimed = np.column_stack([columns[:, : sums // 2], -columns[:, : sums // 2]])
    aimed[0] = CLIP
    yield Figure(f"{rows} rows: all labels", guessed(random, [columns]).mean(), "%")
    yield Figure(f"{rows} rows: one chosen row, one job", guessed(random, [aimed])[0], "%")
    best = max(
        guessed(random, flipped(columns[:, :width], sums // width))[0] for width in (1, 2, 4, 8, sums // 2)
    )
    yield Figure(f"{rows} rows: one chosen row, the best of five series of jobs", best, "%")


def flipped(columns, jobs):
    """The same columns in every job, but for the first row: high in the first job, and low in the others."""
    return [
        np.vstack([np.full(columns.shape[1], -CLIP if job else CLIP), columns[1:]]) for job in range(jobs)
    ]


if __name__ == "__main__":
    finish([figure for rows in (200, 600, 2000) for figure in figures(rows)])
