"""Cross-validation: a learner is trained several times, each time with another part of the rows held out."""

from collections.abc import Callable
from typing import Annotated

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field

from fedsched import Context, StepError
from fedsched.components.communicator import Communicator
from fedsched.components.learn import labels, metrics, scores

# Given a fold's number and its `train` and `validate` rows, it trains a model and returns both scored, by
# type. A role that gets no scores returns {}.
FitAndScore = Callable[[int, dict[str, pa.Table]], dict[str, pa.Table]]


class CrossValidation(BaseModel):
    """A learner's parameter `cv`: how the rows are split into folds."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    folds: Annotated[int, Field(ge=2, le=100)] = 5
    shuffle: bool = True
    seed: Annotated[int, Field(ge=0, lt=2**32)] | None = None
    output_rows: bool = True

    def assign(self, rows: int) -> NDArray[np.int64]:
        """The fold that holds out each row, as scikit-learn's KFold has it."""
        if rows < self.folds:
            raise StepError(f"There are too few rows for {self.folds} folds. Train on more rows.")
        order = np.random.RandomState(self.seed).permutation(rows) if self.shuffle else np.arange(rows)
        fold_of = np.empty(rows, np.int64)
        for fold, part in enumerate(np.array_split(order, self.folds)):
            fold_of[part] = fold
        return fold_of


def cross_validate(
    ctx: Context,
    comm: Communicator | None,
    settings: CrossValidation,
    table: pa.Table,
    fit_and_score: FitAndScore,
) -> None:
    """Makes the step's output `data`, metrics and summary. With `comm`, all seats use the guest's folds."""
    if comm and settings.seed is None:  # New folds in each job would be new sums, and spend the budget.
        settings = settings.model_copy(update={"seed": 0})
    table, fold_of = labels.with_values(table), settings.assign(table.num_rows)
    if comm:
        fold_of = comm.broadcast("folds", fold_of)
        ctx.terms.require_rows(int(np.bincount(fold_of).min()), "A fold")
    output: list[pa.Table] = []
    results: dict[str, dict[str, list[float]]] = {}
    for fold in range(settings.folds):
        data = {"train": table.filter(fold_of != fold), "validate": table.filter(fold_of == fold)}
        for row_type, scored in fit_and_score(fold, data).items():
            for name, value in metrics.measure(scored).items():
                ctx.metric(f"fold_{fold}_{row_type}_{name}", value)
                results.setdefault(row_type, {}).setdefault(name, []).append(value)
            output.append(scored.append_column("fold", pa.repeat(fold, scored.num_rows)))
    if not output:
        return
    means = {
        row_type: {name: float(np.mean(values)) for name, values in by_name.items()}
        for row_type, by_name in results.items()
    }
    for name, value in means.get("validate", {}).items():
        ctx.metric(f"cv_{name}", value)
    ctx.summary({"cv": {"folds": results, "mean": means}})
    if settings.output_rows:
        ctx.output("data", scores.joined(output))
