"""Infers and checks the types of a job's `params`."""

from collections.abc import Iterator, Mapping
from typing import Any, Literal

from fedsched.core.errors import suggest
from fedsched.core.spec.faults import Fault

ParamType = Literal["bool", "int", "float", "str", "list", "dict"]

# In the order in which a default's type is told.
TYPES: dict[ParamType, tuple[type, ...]] = {
    "bool": (bool,),
    "int": (int,),
    "float": (float, int),
    "str": (str,),
    "list": (list,),
    "dict": (dict,),
}


def inferred(params: Mapping[str, Any]) -> dict[str, ParamType]:
    """Each param's type, as its default shows it. A null shows none."""
    return {
        key: next(name for name, kinds in TYPES.items() if type(value) in kinds)
        for key, value in params.items()
        if value is not None
    }


def check_params(params: Mapping[str, Any], types: Mapping[str, ParamType]) -> Iterator[Fault]:
    for key, kind in types.items():
        if key not in params:
            hint = suggest(key[:130], list(params)[:200], "params")
            yield Fault(message=f"The job has no param {key[:130]!r}.", hint=hint, path=("param_types", key))
        elif params[key] is None:
            hint = f"Give it as {key}=VALUE, of type {kind}."
            yield Fault(
                code="param_missing", message=f"Param {key} has no default.", hint=hint, path=("params", key)
            )
        elif type(params[key]) not in TYPES[kind]:
            message = f"Param {key} must be of type {kind}, and is {repr(params[key])[:100]}."
            yield Fault(
                message=message,
                hint="Give another value, or change its type under `param_types`.",
                path=("params", key),
            )
