"""Resolves features given by name or position, and makes the aliases that hide a host's column names."""

import json
from collections.abc import Sequence

import pyarrow as pa
from pydantic import NonNegativeInt

from fedsched import TaskTerms
from fedsched.components import tables
from fedsched.components.features.binning.noise import Noise

# A feature's name, or its position among the features, from 0.
Column = str | NonNegativeInt
# On a table that has lost features: each remaining one's first position, as a JSON object.
POSITIONS = b"fedsched.positions"


def named(table: pa.Table, columns: Sequence[Column] | None, skip_absent: bool) -> list[str]:
    """The features meant, in the table's order. None means all."""
    if columns is None:
        return tables.feature_names(table)
    names = [column for column in columns if isinstance(column, str)]
    indexes = [column for column in columns if isinstance(column, int)]
    return tables.chosen_features(table, names, indexes, skip_absent)


def charge_for_asking(
    terms: TaskTerms, table: pa.Table, columns: Sequence[Column], skip_absent: bool
) -> None:
    """In a table of tags, whether a column exists depends on the cells. So a look-up costs a sum of the budget."""
    if columns:
        Noise.charge(terms, "columns", table, columns, skip_absent, sums=1, rows=table.num_rows)


def first_positions(table: pa.Table) -> dict[str, int]:
    features = tables.feature_names(table)
    marked = json.loads((table.schema.metadata or {}).get(POSITIONS, b"{}"))
    if all(name in marked for name in features):
        return {name: marked[name] for name in features}
    return {name: position for position, name in enumerate(features)}


def aliases(table: pa.Table, role: str, party_id: str) -> dict[str, str]:
    """Such as host_10000_x3. A feature keeps its alias when others are dropped."""
    return {name: f"{role}_{party_id}_x{position}" for name, position in first_positions(table).items()}
