"""Applies `KEY=VALUE` and `STEP[@PARTY].KEY=VALUE`, which change a job's parameters without editing its file."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any

from pydantic import ValidationError

from fedsched.core.errors import Invalid, suggest
from fedsched.core.spec.catalog import ComponentInfo
from fedsched.core.spec.parameters import PLACEHOLDER, substitute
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
        head, *path = override.key.split(".")
        name, scoped, _ = head.partition("@")
        if override.key in values:
            values[override.key] = override.value(
                "" if spec.param_types.get(override.key) == "str" else spec.params[override.key]
            )
        elif not path and not scoped:
            known = f"Its params are: {', '.join(values)}." if values else "It has no params."
            raise Invalid(
                f"The job has no parameter {describe(name)}.",
                f"{known} To set a step's parameter, write STEP.KEY=VALUE.",
            )
        elif name not in steps:
            message = f"{describe(override.key)} cannot be set: the job has no step {describe(name)}."
            raise Invalid(message, suggest(name, steps, "steps"))
        elif not path or not all(path) or len(path) > MAX_DEPTH:
            forms = "STEP.KEY, STEP.GROUP.KEY or STEP@PARTY.KEY"
            raise Invalid(f"{describe(override.key)} is not of the form {forms}.")
        elif scoped:
            steps[name] = _set_in_scope(steps[name], spec.parties, override, values)
        else:
            steps[name] = _set_in_step(steps[name], path, override, values)
    return spec.model_copy(update={"params": values, "steps": steps})


def change_submitted(spec: JobSpec, params: Mapping[str, Any], assignments: Sequence[str]) -> JobSpec:
    """`apply_overrides` for a rerun or a prediction, which refuses a param whose new value would not take effect."""
    changed = apply_overrides(spec, params, assignments)
    open_to_change = set(
        PLACEHOLDER.findall(json.dumps([[s.with_, s.at] for s in spec.steps.values()], ensure_ascii=False))
    )
    for key, value in changed.params.items():
        if value == spec.params[key]:
            continue
        if key in spec.fixed_params:
            raise Invalid(
                f"The param {describe(key)} cannot change: it was filled in outside `with` and `at` when the job was submitted.",
                "Submit a new job, with --reuse to keep what is unchanged. A step's time-out is set with STEP.timeout=VALUE.",
            )
        if key not in open_to_change:
            raise Invalid(
                f"The param {describe(key)} would change nothing: no step's `with` or `at` uses it.",
                "Set a step's parameter with STEP.KEY=VALUE, or submit a new job.",
            )
    return changed


def move_timeouts(
    spec: JobSpec,
    params: Mapping[str, Any],
    assignments: Sequence[str],
    components: Callable[[], Mapping[str, ComponentInfo]],
) -> JobSpec:
    """Makes an applied `STEP.timeout` the step's own time-out, unless its component has a parameter of that name."""
    keys, steps = {override.key for override in read_overrides(params, assignments)}, dict(spec.steps)
    for name, step in spec.steps.items():
        if f"{name}.timeout" not in keys or "timeout" not in step.with_:
            continue
        if (info := components().get(step.uses)) and any(each.name == "timeout" for each in info.parameters):
            continue
        rest = dict(step.with_)
        try:
            timeout = Step.model_validate({"uses": step.uses, "timeout": rest.pop("timeout")}).timeout
        except (ValidationError, Invalid):
            raise Invalid(f"{name}.timeout must be a duration such as 90s, 10m or 2h.") from None
        steps[name] = step.model_copy(update={"with_": rest, "timeout": timeout})
    return spec.model_copy(update={"steps": steps})


def _set_in_scope(
    step: Step, parties: Mapping[str, list[str]], override: Override, params: Mapping[str, Any]
) -> Step:
    """For `STEP@SCOPE.KEY`. A party's id may hold dots, so the longest scope that fits is meant."""
    name, _, rest = override.key.partition("@")
    # Each seat's scopes, in the order that they are applied.
    seats = [
        (role, party, f"{role}:{party}") for role in step.roles or parties for party in parties.get(role, ())
    ]
    fitting = [scope for seat in seats for scope in seat if rest.startswith(f"{scope}.")]
    if not fitting:
        raise Invalid(
            f"{describe(override.key)} cannot be set: it names no party or role that runs step {name}.",
            suggest(
                rest.rpartition(".")[0], {scope for seat in seats for scope in seat[:2]}, "parties and roles"
            ),
        )
    scope = max(fitting, key=len)
    path, seats = rest[len(scope) + 1 :].split("."), [seat for seat in seats if scope in seat]
    scopes = [*(step.at.get(each, {}) for seat in seats for each in reversed(seat)), step.with_]
    found = (_find(values, path, params) for values in scopes)
    value = override.value(next((present for present in found if present is not None), None))
    # Where a narrower scope would hide the value, the narrowest gets it too.
    hidden = [
        seat[-1]
        for seat in seats
        if any(path[0] in step.at.get(narrower, {}) for narrower in seat[seat.index(scope) + 1 :])
    ]
    changed = {each: _with(step.at.get(each), path, value, params) for each in (scope, *hidden)}
    return step.model_copy(update={"at": step.at | changed})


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
