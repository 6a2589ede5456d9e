"""Turns lists of values into a sweep's settings, and the first job's spec into the others'.

A sweep's first job lists every setting. Each party works the other specs out from that one, so what a partner is
shown is what its approval covers.
"""

import hashlib
import json
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import count
from typing import Any

from fedsched.core.errors import Invalid
from fedsched.core.spec.graph import check_graph
from fedsched.core.spec.overrides import Override, apply_overrides, change_submitted
from fedsched.core.spec.plan import Plan
from fedsched.core.spec.spec import SETTINGS_MAX, JobSpec, Setting, digest_of

# All of a sweep's specs together, which every party must build and check.
SPECS_BYTES_MAX = 8_000_000


def read_values(assignment: str) -> list[Override]:
    """Splits KEY=V1,V2 at its commas, but not inside a JSON list, object or quoted text."""
    key, _, rest = assignment.partition("=")
    values = []
    while True:
        end = 0
        if rest.startswith(("[", "{", '"')):
            with suppress(ValueError, RecursionError):
                end = json.JSONDecoder().raw_decode(rest)[1]
        tail, comma, after = rest[end:].partition(",")
        text = rest[:end] + tail
        quoted = bool(end) and not tail and text.startswith('"')
        values.append(Override(key, json.loads(text) if quoted else text, is_raw=not quoted))
        if not comma:
            return values
        rest = after


def typed(spec: JobSpec, value: Override) -> Any:
    """The value that the text would have in `job submit`, where that depends on what it replaces."""
    if not value.is_raw:
        return value.given
    meant = apply_overrides(spec, assignments=[f"{value.key}={value.given}"])
    return value.given if apply_overrides(spec, {value.key: value.given}) == meant else value.value(None)


def choose(axes: Mapping[str, Sequence[Any]], sample: int | None, seed: int) -> list[dict[str, Any]]:
    """Every combination, the last key changing fastest; or `sample` different ones, in that order."""
    for key, values in axes.items():
        if len({json.dumps(value) for value in values}) < len(values):
            raise Invalid(f"{key} is given the same value twice.", "Give each value once.")
    total = math.prod(map(len, axes.values()))
    if (wanted := min(total, sample or total)) > SETTINGS_MAX:
        raise Invalid(
            f"The sweep would have {wanted:,} jobs, and the most is {SETTINGS_MAX}.",
            "Give fewer values, or try some of the combinations with --sample N.",
        )
    # Hashes of a counter, so that a seed draws the same sample in every version of Python.
    draws = (hashlib.shake_256(f"{seed} {n}".encode()).digest(total.bit_length() // 8 + 8) for n in count())
    chosen: set[int] = set()
    while len(chosen) < wanted:
        chosen.add(int.from_bytes(next(draws)) % total)
    settings = []
    for number in sorted(chosen):
        setting = {}
        for key in reversed(list(axes)):
            number, place = divmod(number, len(axes[key]))
            setting[key] = axes[key][place]
        settings.append({key: setting[key] for key in axes})
    return settings


def first_spec(spec: JobSpec, values: Sequence[dict[str, Any]], job_ids: Sequence[str]) -> JobSpec:
    """Lists the settings in the spec. Each job reuses the earliest one with which it shares the most steps."""
    spec = apply_overrides(spec, values[0])
    settings: list[Setting] = []
    earlier: dict[str, set[str]] = {}
    for job_id, own in zip(job_ids, values, strict=True):
        marks = set(_marks(Plan(_varied(spec, own).text())).values())
        shared = {other: len(marks & theirs) for other, theirs in earlier.items() if marks & theirs}
        settings.append(
            Setting(job_id=job_id, values=own, reuse=max(shared, key=shared.__getitem__, default=None))
        )
        earlier[job_id] = marks
    return spec.model_copy(update={"sweep": job_ids[0], "settings": settings})


def later_specs(first: JobSpec) -> Iterator[tuple[str, JobSpec]]:
    """The id and spec of each job after the first. Raises for settings that make no sound sweep."""
    if not first.settings:
        return
    base = first.model_copy(update={"settings": []})
    if len(base.text()) * len(first.settings) > SPECS_BYTES_MAX:
        raise Invalid(f"The job is too large for a sweep of {len(first.settings)}.", "Give fewer values.")
    distinct = len({each.job_id for each in first.settings}) == len(first.settings)
    if not distinct or _varied(base, first.settings[0].values) != base:
        raise Invalid("The sweep's settings do not fit its first job.")
    for each in first.settings[1:]:
        yield each.job_id, _varied(base, each.values).model_copy(update={"reuse": each.reuse or base.reuse})


def shared_steps(plan: Plan, other: Plan) -> list[str]:
    theirs = _marks(other)
    return [step for step, mark in _marks(plan).items() if theirs.get(step) == mark]


def _varied(spec: JobSpec, values: Mapping[str, Any]) -> JobSpec:
    if fixed := [key for key in values if key in spec.fixed_params]:
        raise Invalid(
            f"The param {fixed[0]} cannot be swept: it is filled in outside `with` and `at`.",
            "Make a sweep for each of its values, and file them under one experiment with -e.",
        )
    varied = change_submitted(spec, values, ())
    if faults := check_graph(varied):
        raise Invalid(f"With {json.dumps(values)[:200]}: {faults[0].message}", faults[0].hint)
    return varied


def _marks(plan: Plan) -> dict[str, str]:
    """For each step, a digest of its parameters and those of the steps before it."""
    marks: dict[str, str] = {}
    for step in plan.order:
        parameters = [plan.spec.parameters(step, *seat) for seat in plan.seats[step]]
        before = [marks[source] for source in plan.upstream[step]]
        marks[step] = digest_of(json.dumps([step, parameters, before], sort_keys=True))
    return marks
