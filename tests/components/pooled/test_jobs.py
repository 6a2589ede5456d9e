"""A study on real servers, under a plain grant."""

import io

import pandas as pd
import pytest

from tests.components.pooled.cohort import SITES
from tests.support.consent import grant

pytestmark = pytest.mark.slow

ROWS = SITES[0]


def job(uses, parameters, prepare=None):
    read = {"uses": "reader", "roles": ["site"], "with": {"table": "study/patients"}}
    pick = {"uses": "data_transform", "roles": ["site"], "inputs": {"data": "read.data"}}
    pick["with"] = {"exclude": ["stage"], **(prepare or {})}
    steps = {
        "read": read,
        "pick": pick,
        "study": {"uses": uses, "inputs": {"data": "pick.data"}, "with": parameters},
    }
    return {"parties": {"lead": ["9999"], "site": ["10000"]}, "steps": steps}


def test_a_site_gives_exact_figures_but_none_that_could_be_subtracted(wary):
    lead, site = wary[9999], wary[10000]
    site.upload("study/patients", ROWS.to_csv(index=False))
    grant(site, tables=["study/*"])

    def result(spec):
        return pd.read_csv(io.StringIO(lead.output(lead.run(spec)["job_id"], "study")))

    assert result(job("glm", {"outcome": "age"})).estimate[0] == pytest.approx(ROWS.age.mean())
    filled = lead.ended(lead.submit(job("glm", {"outcome": "age"}, {"missing_fill": "mean"})))
    assert "an earlier step (data_transform) chose or changed" in filled["reason"]

    next_row = float(ROWS.months[ROWS.months > 12].min())
    for times, kept in [([12], [12]), ([next_row, 24], [24])]:
        assert (
            list(result(job("kaplan_meier", {"time": "months", "event": "died", "times": times})).time)
            == kept
        )
