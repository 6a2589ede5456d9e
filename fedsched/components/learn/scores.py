"""The table of scored rows that every learner makes, and that `evaluation` reads."""

import json
from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fedsched.components import tables
from fedsched.components.learn.labels import Label

# On a table of scores: all the label values, as a JSON list. A regression has none.
CLASSES = b"fedsched.classes"
# On a table whose rows are simulated from noisy sums, because a host does not allow `rows`.
SIMULATED = b"fedsched.simulated"
# On validation rows: the loss from noisy sums, if a partner may not learn of the exact metrics.
NOISY_LOSS = b"fedsched.noisy_loss"
ESTIMATES = (
    "The metrics are estimates from noisy sums, because a host does not allow `rows`. "
    "With skewed columns, AUC and KS can be off by 0.07."
)


def sigmoid(margins: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.asarray(np.exp(-np.logaddexp(0, -margins)))


def scored_rows(
    table: pa.Table,
    row_type: str,
    scores: NDArray[np.float64],
    classes: Sequence[Label] | None,
    threshold: float = 0.5,
) -> pa.Table:
    """`id`, `label` if the table has one, `score`, `prediction` and `type`.

    `scores` has a regression's value or the larger class's probability for each row. With over two classes it
    has a column for each, which becomes `score_CLASS`, and `score` is the highest.
    """
    by_class = {}
    if classes is None:
        prediction = pa.array(scores)
    elif len(classes) == 2:
        prediction = pa.array(classes).take((scores > threshold).astype(np.int8))
    else:
        by_class = {f"score_{value}": scores[:, index] for index, value in enumerate(classes)}
        prediction, scores = pa.array(classes).take(scores.argmax(axis=1)), scores.max(axis=1)
    label = tables.marked(table, tables.LABEL)
    columns = {
        "id": tables.ids(table).cast(pa.string()),
        **({"label": table[label]} if label else {}),
        "score": scores,
        "prediction": prediction,
        **by_class,
        "type": pa.repeat(row_type, table.num_rows),
    }
    marks = {
        tables.ID: "id",
        tables.LABEL: label and "label",
        tables.POSITIVE: json.dumps(classes[1]) if classes and len(classes) == 2 else None,
        CLASSES: json.dumps(list(classes)) if classes else None,
    }
    return tables.with_marks(pa.table(columns), marks)


def classes_in(scored: pa.Table) -> list[Label] | None:
    classes: list[Label] | None = json.loads((scored.schema.metadata or {}).get(CLASSES, b"null"))
    return classes


def is_simulated(scored: pa.Table) -> bool:
    return SIMULATED in (scored.schema.metadata or {})


def joined(scored: Iterable[pa.Table]) -> pa.Table:
    """Several tables of scored rows as one, although only some may have labels."""
    return pa.concat_tables(scored, promote_options="permissive")
