"""Parameters that are set for one party, and those that a later run cannot change."""

import pytest

from fedsched.core.errors import Invalid
from fedsched.core.jobfile.load import load_job
from fedsched.core.spec.catalog import ComponentInfo, ParameterInfo
from fedsched.core.spec.overrides import change_submitted, move_timeouts

JOB = {
    "parties": {"lead": ["a"], "site": "${params.sites}"},
    "params": {"sites": ["a", "a.b"], "rate": 1, "unused": 0},
    "steps": {
        "s": {"uses": "c", "with": {"n": "${params.rate}", "all": "${params.sites}"}, "at": {"a.b": {"n": 2}}}
    },
}


@pytest.mark.parametrize(
    ("assignment", "expected"),
    [
        ("s@a.n=9", [9, 9, 2]),
        ("s@a.b.n=9", [1, 1, 9]),
        ("s@site.n=9", [1, 9, 9]),
        ("s@site:a.n=9", [1, 9, 2]),
        ("rate=9", [9, 9, 2]),
    ],
)
def test_a_parameter_is_set_at_the_seats_named_and_no_other(assignment, expected):
    for spec in (
        load_job(JOB, assignments=[assignment]).spec,
        change_submitted(load_job(JOB).spec, {}, [assignment]),
    ):
        seats = ("lead", "a"), ("site", "a"), ("site", "a.b")
        assert [spec.parameters("s", *seat)["n"] for seat in seats] == expected


@pytest.mark.parametrize(
    ("assignment", "said"),
    [
        ('sites=["a"]', "cannot change"),
        ("unused=1", "would change nothing"),
        ("s@x.n=1", "no party or role"),
        ("s@a=1", "not of the form"),
    ],
)
def test_a_change_that_cannot_be_applied_is_refused(assignment, said):
    with pytest.raises(Invalid, match=said):
        change_submitted(load_job(JOB).spec, {}, [assignment])


def test_timeout_is_the_steps_unless_the_component_has_such_a_parameter():
    def step(value, *parameters):
        given = [f"s.timeout={value}"]
        components = {"c": ComponentInfo("c", "", parameters=parameters)}
        found = move_timeouts(load_job(JOB, assignments=given).spec, {}, given, lambda: components).steps["s"]
        return found.timeout, found.with_.get("timeout")

    assert step("2m") == (120, None)
    assert step("5", ParameterInfo("timeout", "int", False)) == (None, 5)
    with pytest.raises(Invalid, match="must be a duration"):
        step("soon")
