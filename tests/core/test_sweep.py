"""How a sweep's values are read, drawn and turned into specs."""

import pytest

from fedsched.core.errors import Invalid
from fedsched.core.spec import sweep
from fedsched.core.spec.spec import JobSpec, Setting

SPEC = JobSpec.model_validate(
    {
        "parties": {"guest": ["a"]},
        "steps": {"train": {"uses": "probe", "roles": ["guest"], "with": {"label": "y", "rate": 1}}},
    }
)


@pytest.mark.parametrize(
    ("assignment", "values"),
    [
        ("train.rate=0.1,1e-3,true,none", [0.1, 0.001, True, "none"]),
        ("train.label=2024,y", ["2024", "y"]),
        ('train.sizes=[1,2],[],{"a":1,"b":2}', [[1, 2], [], {"a": 1, "b": 2}]),
        ('train.text="a,b","1",[c', ["a,b", "1", "[c"]),
    ],
)
def test_values_have_the_types_that_they_would_have_at_submit(assignment, values):
    assert repr([sweep.typed(SPEC, each) for each in sweep.read_values(assignment)]) == repr(values)


def test_a_grid_has_every_combination_and_a_sample_some_of_a_huge_one():
    assert sweep.choose({"a": [1, 2], "b": ["x", "y"]}, 9, 0) == [
        {"a": a, "b": b} for a in (1, 2) for b in "xy"
    ]
    huge = {str(key): list(range(10)) for key in range(30)}
    drawn = sweep.choose(huge, 20, seed=1)
    assert len({str(each) for each in drawn}) == 20
    assert drawn == sweep.choose(huge, 20, seed=1) != sweep.choose(huge, 20, seed=2)
    with pytest.raises(Invalid, match="the most is 200"):
        sweep.choose(huge, None, 0)


@pytest.mark.parametrize(("first_rate", "second_id"), [(5, "two"), (1, "one")])
def test_settings_that_misstate_the_first_job_or_repeat_an_id_are_refused(first_rate, second_id):
    settings = [
        Setting(job_id="one", values={"train.rate": first_rate}),
        Setting(job_id=second_id, values={"train.rate": 2}),
    ]
    with pytest.raises(Invalid, match="do not fit"):
        list(sweep.later_specs(SPEC.model_copy(update={"sweep": "one", "settings": settings})))
