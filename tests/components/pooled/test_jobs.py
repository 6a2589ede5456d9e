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


IMPATIENT = """
from fedsched import component

@component("impatient")
def impatient(ctx):
    if ctx.role == "site":
        ctx.recv("never", source="lead")
    ctx.recv("never", source="site", timeout=0.2)
"""


def test_a_lead_stops_waiting_for_a_silent_site(wary):
    wary.install("impatient", IMPATIENT)
    grant(wary[10000], components=["impatient"])
    spec = {"parties": {"lead": ["9999"], "site": ["10000"]}, "steps": {"wait": {"uses": "impatient"}}}
    reason = wary[9999].ended(wary[9999].submit(spec))["reason"]
    assert "did not come within 0.2 s from the site at party 10000" in reason
