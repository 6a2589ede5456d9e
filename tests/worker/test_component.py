from typing import Annotated, Literal

import pytest
from pydantic import AfterValidator, BaseModel, Field
from pydantic_core import PydanticCustomError

from fedsched import KeyLength, TableName, component
from fedsched.worker.task.component import BadParameters


class Stopping(BaseModel, extra="forbid"):
    patience: int = 3


def no_slow_start(parameters):
    if parameters["rounds"] < parameters["warm_up"]:
        raise ValueError("warm_up must not exceed rounds.")


@component("fit", check=no_slow_start)
def fit(
    ctx: "NotImported",  # noqa: F821
    rounds: Annotated[int, Field(ge=1)],
    warm_up: int = Field(1, ge=0),
    penalty: Literal["l1", "l2"] = "l2",
    stopping: "Stopping | int | None" = None,
    table: TableName | None = None,
    bits: KeyLength = 2048,
    schema=None,
):
    return rounds


def faults(parameters):
    with pytest.raises(BadParameters) as refusal:
        fit.bind(parameters)
    return {fault.path: f"{fault.message} {fault.hint}" for fault in refusal.value.faults}


def test_parameters_are_coerced_and_the_function_stays_callable():
    bound = fit.bind({"rounds": "5", "stopping": {"patience": 2}, "schema": [1]})
    assert (bound["rounds"], bound["stopping"], bound["warm_up"]) == (5, Stopping(patience=2), 1)
    assert fit(None, **bound) == 5


def test_every_fault_is_reported_at_its_path():
    found = faults({"penalti": "l1", "warm_up": -1, "penalty": "l3", "stopping": {"patiance": 1}})
    assert "Did you mean 'penalty'?" in found["penalti",]
    assert "required" in found["rounds",]
    assert "greater than or equal to 0" in found["warm_up",]
    assert "'l1' or 'l2'" in found["penalty",]
    assert "Did you mean 'patience'?" in found["stopping", "patiance"]


def test_check_refuses_a_combination():
    assert "must not exceed" in faults({"rounds": 1, "warm_up": 2})[()]


def test_the_description_tells_tables_and_key_lengths():
    described = {parameter.name: parameter for parameter in fit.describe("d").parameters}
    assert [name for name, p in described.items() if p.is_table] == ["table"]
    assert [name for name, p in described.items() if p.is_key_length] == ["bits"]
    assert [name for name, p in described.items() if p.required] == ["rounds"]
    assert (described["table"].type, described["bits"].default) == ("str | None", 2048)


def test_kwargs_take_any_parameter():
    assert component("any")(lambda ctx, **rest: None).bind({"x": 1}) == {"x": 1}


@pytest.mark.parametrize(
    "options", [{"inputs": "data"}, {"outputs": ["../x"]}, {"outputs": ["model"]}, {"required_inputs": ["x"]}]
)
def test_a_wrong_declaration_is_refused(options):
    with pytest.raises((TypeError, ValueError), match="omponent"):
        component("wrong", **options)


@pytest.mark.parametrize("error", [ValueError("odd"), PydanticCustomError("value_error", "odd")])
def test_a_validator_is_quoted_in_its_own_words(error):
    def refuse(value):
        raise error

    @component("halve")
    def halve(ctx, n: Annotated[int, AfterValidator(refuse)]): ...

    with pytest.raises(BadParameters, match=r"^Parameter 'n' is not valid: odd\.$"):
        halve.bind({"n": 3})


def test_only_a_role_that_a_component_serves_can_be_optional():
    declare = component("pool", roles=["lead", "site"], optional=["site"])
    assert declare(lambda ctx: None).describe("digest").optional == ("site",)
    with pytest.raises(ValueError, match="makes 'host' optional, which is not among its roles"):
        component("pool", roles=["lead", "site"], optional=["host"])
