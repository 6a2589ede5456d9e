"""The table of `job compare`."""

import pytest

from fedsched.cli.display import comparison
from fedsched.core.errors import Invalid

JOBS = [
    {
        "job_id": letter * 16,
        "name": "first",
        "status": "success" if auc else "failed",
        "pipeline": None,
        "params": {"rate": rate, "note": letter * 200},
        "metrics": {"train.loss": rate, "score.auc": auc, **{f"score.m{n}": rate for n in range(20)}}
        if auc
        else {},
    }
    for letter, rate, auc in (("a", 0.1, 0.7), ("b", 0.2, None), ("c", 0.3, 0.9))
]


@pytest.mark.parametrize("width", [40, 80, 132])
def test_it_fits_the_terminal_and_names_what_it_leaves_out(monkeypatch, width):
    monkeypatch.setenv("COLUMNS", str(width))
    text, left_out = comparison.table(JOBS, first="train.loss")
    head, *rows = text.splitlines()
    assert max(map(len, [head, *rows])) <= width
    assert [row.split()[0] for row in rows] == [job["job_id"] for job in JOBS]
    assert "train.loss" in head
    assert {*head.split(), *left_out} >= {*JOBS[0]["metrics"], *JOBS[0]["params"]}


def test_jobs_without_the_metric_come_last_either_way():
    orders = [[job["job_id"][0] for job in comparison.sort(JOBS, "score.auc", low)] for low in (False, True)]
    assert orders == [list("cab"), list("acb")]
    with pytest.raises(Invalid, match="No job has a number"):
        comparison.sort(JOBS, "note", False)


def test_chosen_columns_come_whole_and_in_order():
    head, first, *_ = comparison.table(JOBS, ["*.auc", "note"])[0].splitlines()
    assert (head.split(), first.split()) == (["JOB", "ID", "score.auc", "note"], ["a" * 16, "0.7", "a" * 200])
    with pytest.raises(Invalid, match="no column 'auc'"):
        comparison.table(JOBS, ["auc"])
