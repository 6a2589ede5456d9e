"""Tables whose columns are shared out among a guest and hosts."""

from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.csv

from fedsched.testing import run

GUEST = ("guest", "0")


def split(x, y, widths):
    """A table for each party, the guest's first. Column i of `x` is named xi wherever it goes."""
    ids, edges = [f"row-{row}" for row in range(len(x))], np.cumsum([0, *widths])
    guest, *hosts = (
        pa.table({"id": ids} | {f"x{i}": pa.array(x[:, i], from_pandas=True) for i in range(start, stop)})
        for start, stop in pairwise(edges)
    )
    return [labelled(guest.append_column("y", pa.array(y))), *hosts]


def labelled(table):
    return table.replace_schema_metadata({"fedsched.label": "y"})


def fate_pair(shared, name):
    guest, host = (
        pyarrow.csv.read_csv(shared / f"fate/data/{name}_hetero_{role}.csv") for role in ("guest", "host")
    )
    return [labelled(guest), host]


def together(component, inputs, parameters, models=None, **options):
    """Each input is a list with a value for each party. Returns the parties' results, in that order."""
    count = len(next(iter(inputs.values())))
    seats = [GUEST, *(("host", str(index)) for index in range(1, count))]
    results = run(
        component,
        {"guest": ["0"]} | ({"host": range(1, count)} if count > 1 else {}),
        inputs={seat: {name: each[i] for name, each in inputs.items()} for i, seat in enumerate(seats)},
        parameters=parameters,
        models=models and dict(zip(seats, models, strict=True)),
        **options,
    )
    return [results[seat] for seat in seats]


def models_of(results):
    return [result.model for result in results]
