"""Applies `KEY=VALUE` and `STEP.KEY=VALUE`, which change a job's parameters without editing its file."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any

from fedsched.core.errors import Invalid, suggest
from fedsched.core.spec.parameters import substitute
from fedsched.core.spec.spec import NEED_RUN, JobSpec, Step
from fedsched.core.spec.values import MAX_DEPTH, describe, plain_copy, scalar_problem

NO_PARAMS: Mapping[str, Any] = MappingProxyType({})
# Each one copies a part of the job.
MAX_OVERRIDES = 1000


@dataclass(frozen=True)
class Override:
    """Holds one value that replaces a job's or a step's parameter."""

    key: str
    given: Any
    is_raw: bool  # Typed on a command line, so that its type is still to be decided.

    def value(self, present: Any) -> Any:
        if not self.is_raw or isinstance(present, str):
            return self.given
        try:
            # `str` keeps NaN and Infinity, which are not JSON, as text.
            value = json.loads(self.given, parse_constant=str)
        except (ValueError, RecursionError):
            return self.given
        return plain_copy({self.key: value}, "parameters")[self.key]


def read_overrides(params: Mapping[str, Any], assignments: Sequence[str]) -> Iterator[Override]:
    if len(params) + len(assignments) > MAX_OVERRIDES:
        raise Invalid(f"At most {MAX_OVERRIDES:,} parameters can be set over a job.", "Put them in its file.")
    for key, value in plain_copy(params, "parameters").items():
        yield Override(key, value, is_raw=False)
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not key or not equals:
            raise Invalid(f"{describe(assignment)} sets nothing.", "Write KEY=VALUE or STEP.KEY=VALUE.")
        if scalar_problem(assignment):
            raise Invalid(f"{describe(assignment)} is not valid UTF-8 text.")
        yield Override(key, text, is_raw=True)


def apply_overrides(
    spec: JobSpec, params: Mapping[str, Any] = NO_PARAMS, assignments: Sequence[str] = ()
) -> JobSpec:
    """`params` are typed values, and `assignments` are raw text. Later ones win."""
    if not params and not assignments:
        return spec
    values, steps = dict(spec.params), dict(spec.steps)
    for override in read_overrides(params, assignments):
        name, *path = override.key.split(".")
        if override.key in values:
            values[override.key] = override.value(
                "" if spec.param_types.get(override.key) == "str" else spec.params[override.key]
            )
        elif not path:
            known = f"Its params are: {', '.join(values)}." if values else "It has no params."
            raise Invalid(
                f"The job has no parameter {describe(name)}.",
                f"{known} To set a step's parameter, write STEP.KEY=VALUE.",
            )
        elif name not in steps:
            message = f"{describe(override.key)} cannot be set: the job has no step {describe(name)}."
            raise Invalid(message, suggest(name, steps, "steps"))
        elif not all(path) or len(path) > MAX_DEPTH:
            raise Invalid(f"{describe(override.key)} is not of the form STEP.KEY or STEP.GROUP.KEY.")
        else:
            steps[name] = _set_in_step(steps[name], path, override, values)
    return spec.model_copy(update={"params": values, "steps": steps})


def _set_in_step(step: Step, path: list[str], override: Override, params: Mapping[str, Any]) -> Step:
    found = (_find(scope, path, params) for scope in (step.with_, *step.at.values()))
    value = override.value(next((present for present in found if present is not None), None))
    at = {scope: _without(values, path, params) for scope, values in step.at.items()}
    return step.model_copy(
        update={
            "with_": _with(step.with_, path, value, params),
            "at": {scope: values for scope, values in at.items() if values},
            "need_run": step.need_run or path == [NEED_RUN],
        }
    )


def _expanded(value: Any, params: Mapping[str, Any]) -> Any:
    """A placeholder may stand for a whole group."""
    return substitute(value, params) if isinstance(value, str) else value


def _find(value: Any, path: list[str], params: Mapping[str, Any]) -> Any:
    for key in path:
        value = _expanded(value.get(key), params) if isinstance(value, dict) else None
    return value


def _with(group: Any, path: list[str], value: Any, params: Mapping[str, Any]) -> Any:
    if not path:
        return value
    group = group if isinstance(group, dict) else {}
    return {**group, path[0]: _with(_expanded(group.get(path[0]), params), path[1:], value, params)}


def _without(group: dict[str, Any], path: list[str], params: Mapping[str, Any]) -> dict[str, Any]:
    inner = _expanded(group.get(path[0]), params)
    if path[1:] and isinstance(inner, dict) and (rest := _without(inner, path[1:], params)):
        return {**group, path[0]: rest}
    return {key: value for key, value in group.items() if key != path[0]}
