"""Made-up patients at three sites, and a way to study them under a plain grant."""

import numpy as np
import pandas as pd
import pyarrow as pa

from fedsched import Terms, testing

PLAIN = Terms()


def patients(seed, rows=900):
    random = np.random.default_rng(seed)
    age, treated = random.normal(60 + seed, 10, rows), random.integers(0, 2, rows)
    stage = random.choice(["I", "II", "III"], rows)
    risk = 0.04 * (age - 60) - 0.5 * treated + 0.4 * (stage == "III")
    lived, followed = random.exponential(24 * np.exp(-risk)), random.exponential(30, rows)
    return pd.DataFrame(
        {
            "id": [f"{seed}-{row}" for row in range(rows)],
            "age": age,
            "treated": treated,
            "stage": stage,
            "pressure": 120 + 10 * risk + random.normal(0, 8, rows),
            "visits": random.poisson(np.exp(1 + risk)),
            "months": np.minimum(lived, followed),
            "died": (lived <= followed).astype(int),
        }
    )


SITES = [patients(seed) for seed in range(3)]
POOLED = pd.concat(SITES, ignore_index=True)


def study(component, sites=SITES, terms=PLAIN, spent=None, on_message=None, **parameters):
    """The lead's result."""
    tables = [site if isinstance(site, pa.Table) else pa.Table.from_pandas(site) for site in sites]
    inputs = {("site", str(number)): {"data": table} for number, table in enumerate(tables, 1)}
    parties = {"lead": ["0"], "site": [party for _, party in inputs]}
    options = {"terms": terms, "spent": spent, "on_message": on_message}
    return testing.run(component, parties, inputs=inputs, parameters=parameters, **options)["lead", "0"]


def frame(result):
    return result.outputs["data"].to_pandas()
