"""Checks a job's graph and size, without knowing its components. The spec may come from a hostile party."""

import heapq
import json
import re
from collections import Counter
from collections.abc import Collection, Iterator
from itertools import chain, islice
from typing import Any

from fedsched.core.errors import suggest
from fedsched.core.names import NAME_PATTERN
from fedsched.core.spec.faults import Fault, KeyPath, refusal
from fedsched.core.spec.param_types import check_params
from fedsched.core.spec.parameters import PLACEHOLDER
from fedsched.core.spec.spec import NEED_RUN, JobSpec
from fedsched.core.spec.values import (
    MAX_CHARACTERS,
    MAX_DEPTH,
    MAX_FAULTS,
    TOO_DEEP,
    describe,
    scalar_problem,
)

MAX_STEPS = 5000
MAX_PARTIES = 100
# A seat is one party in one role.
MAX_SEATS = 300
MAX_TASKS = 100_000
# Every party works out every task's parameters, so they count once for each task that gets them.
MAX_PARAMETER_CHARACTERS = 16 * 2**20
# What a value costs beyond its text, so that many tiny ones count for the work that they are.
_VALUE_CHARACTERS = 16

_REFERENCE = re.compile(rf"({NAME_PATTERN})\.{NAME_PATTERN}")
# Finding the nearest name takes time in proportion to the number of names, for every fault.
_MAX_NAMES_TO_COMPARE = 500


def check_graph(spec: JobSpec) -> list[Fault]:
    """The first `MAX_FAULTS` faults, each with its path into the spec."""
    if faults := check_size(spec.parties, len(spec.steps)) or list(_check_tasks(spec)):
        return faults
    steps = chain.from_iterable(_check_step(spec, name) for name in spec.steps)
    return list(
        islice(
            chain(
                _check_job(spec),
                _check_quorum(spec),
                check_params(spec.params, spec.param_types),
                steps,
                _check_values(spec),
                _cycles(spec),
            ),
            MAX_FAULTS,
        )
    )


def topological_order(spec: JobSpec) -> list[str]:
    """Each step after those that it depends on, and otherwise in file order. Refuses a cycle."""
    order = _acyclic_part(spec)
    if len(order) < len(spec.steps):
        raise refusal(list(islice(_cycles(spec), MAX_FAULTS)))
    return order


def check_size(parties: dict[str, list[str]], step_count: int) -> list[Fault]:
    counts = (
        ("steps", "steps", step_count, MAX_STEPS),
        ("parties", "parties", len(set(chain.from_iterable(parties.values()))), MAX_PARTIES),
        ("parties", "pairs of role and party", sum(len(ids) or 1 for ids in parties.values()), MAX_SEATS),
    )
    return [
        _fault((key,), f"The job has {count} {noun}, and the limit is {limit}.", "Split it into several.")
        for key, noun, count, limit in counts
        if count > limit
    ]


def nearest(word: str, known: Collection[str], noun: str) -> str:
    """`suggest`, at a bounded cost."""
    return suggest(word[:130], known, noun) if len(known) <= _MAX_NAMES_TO_COMPARE else ""


def unknown_placeholder(key: str, known: Collection[str]) -> tuple[str, str]:
    return f"A placeholder names {describe(key)}, which is not in `params`.", nearest(key, known, "params")


def _fault(path: KeyPath, message: str, hint: str = "") -> Fault:
    return Fault(message=message, hint=hint, path=path)


def _repeated(names: list[str]) -> list[str]:
    return [name for name, count in Counter(names).items() if count > 1]


def _seat_count(spec: JobSpec, name: str) -> int:
    roles = spec.steps[name].roles or spec.parties
    return sum(len(spec.parties.get(role, ())) for role in roles)


def _check_tasks(spec: JobSpec) -> Iterator[Fault]:
    if (count := sum(_seat_count(spec, name) for name in spec.steps)) > MAX_TASKS:
        message = (
            f"The job has {count:,} tasks (each step at each of its parties), and the limit is {MAX_TASKS:,}."
        )
        yield _fault(("steps",), message, "Split it into several, or give its steps fewer `roles`.")


def _check_job(spec: JobSpec) -> Iterator[Fault]:
    if not spec.steps:
        yield _fault(("steps",), "The job has no steps.", "Add at least one.")
    if not spec.parties:
        yield _fault(("parties",), "The job has no parties.", "Give each role a list of party ids.")
    for role, parties in spec.parties.items():
        if not parties:
            yield _fault(("parties", role), f"Role {role!r} has no party.", "Add one, or remove the role.")
        for party in _repeated(parties):
            yield _fault(("parties", role), f"Party {party} is listed more than once as {role!r}.")
    members = spec.members()
    for party in spec.users:
        if party not in members:
            message = f"A user is given for party {party}, which is not in the job."
            yield _fault(("users", party), message, nearest(party, members, "parties"))
    if spec.timeout <= 0:
        yield _fault(("timeout",), "The job's timeout is zero.", "Raise it, or leave it out.")


def _check_quorum(spec: JobSpec) -> Iterator[Fault]:
    members = spec.members()
    for party in spec.without:
        if party not in members:
            yield _fault((), f"Party {party} takes no part in the job.", nearest(party, members, "parties"))
    for role in spec.quorum:
        if role not in spec.parties:
            message = f"A quorum is given for the role {role!r}, which no party of the job has."
            yield _fault(("quorum", role), message, nearest(role, spec.parties, "roles"))
    for role, needed in spec.short_roles(()).items():
        if needed > (count := len(spec.parties[role])) > 0:
            message = f"The quorum of role {role!r} is {needed}, but the role has only {count}."
            yield _fault(("quorum", role), message, "Lower it, or add parties.")
        elif left_out := [party for party in spec.parties[role] if party in spec.without]:
            message = f"Without {', '.join(left_out)}, role {role!r} has too few parties: it needs {needed}."
            yield _fault((), message, "Leave out fewer, or submit a new job.")


def _check_step(spec: JobSpec, name: str) -> Iterator[Fault]:
    step, here = spec.steps[name], ("steps", name)
    for role in step.roles:
        if role not in spec.parties:
            message = f"Step {name!r} names the role {role!r}, which no party of the job has."
            yield _fault((*here, "roles"), message, nearest(role, spec.parties, "roles"))
    for role in _repeated(step.roles):
        yield _fault((*here, "roles"), f"Step {name!r} lists the role {role!r} more than once.")
    for slot, references in step.inputs.items():
        if not references:
            message = f"Input {slot!r} of step {name!r} is empty."
            yield _fault((*here, "inputs", slot), message, "Name a STEP.OUTPUT, or remove it.")
        for reference in references:
            if (match := _REFERENCE.fullmatch(reference)) is None:
                message = f"Step {name!r} takes {describe(reference)}, which is not of the form STEP.OUTPUT."
                hint = f"Did you mean '{reference}.data'?" if reference in spec.steps else ""
                yield _fault((*here, "inputs", slot), message, hint)
            elif match[1] not in spec.steps:
                message = f"Step {name!r} takes {reference!r}, but there is no step {match[1]!r}."
                yield _fault((*here, "inputs", slot), message, nearest(match[1], spec.steps, "steps"))
    for needed in step.needs:
        if needed not in spec.steps:
            message = f"Step {name!r} needs {needed!r}, but there is no such step."
            yield _fault((*here, "needs"), message, nearest(needed, spec.steps, "steps"))
    if step.timeout is not None and step.timeout <= 0:
        yield _fault((*here, "timeout"), f"Step {name!r} has a timeout of zero.", "Raise or remove it.")
    if step.at:
        roles = [role for role in dict.fromkeys(step.roles or spec.parties) if role in spec.parties]
        seats = [(role, party) for role in roles for party in spec.parties[role]]
        scopes = {*roles, *(party for _, party in seats), *(f"{role}:{party}" for role, party in seats)}
        for scope in step.at:
            if scope not in scopes:
                message = f"Step {name!r} has parameters for {describe(scope)}, which does not run it."
                yield _fault((*here, "at", scope), message, nearest(scope, scopes, "scopes"))
    for path, values in _parameter_sets(spec, name):
        need_run = values.get(NEED_RUN, True)
        if isinstance(need_run, str) and (match := PLACEHOLDER.fullmatch(need_run)):
            need_run = spec.params.get(match[1], True)
        if not isinstance(need_run, bool):
            message = f"`need_run` of step {name!r} must be true or false, not {describe(need_run)}."
            yield _fault((*path, NEED_RUN), message)


def _parameter_sets(spec: JobSpec, name: str) -> Iterator[tuple[KeyPath, dict[str, Any]]]:
    yield ("steps", name, "with"), spec.steps[name].with_
    for scope, values in spec.steps[name].at.items():
        yield ("steps", name, "at", scope), values


def _walk(path: KeyPath, value: Any) -> Iterator[tuple[KeyPath, Any]]:
    pending = [(path, value)]
    while pending:
        path, value = pending.pop()
        yield path, value
        if len(path) <= MAX_DEPTH and isinstance(value, dict | list):
            items: Any = value.items() if isinstance(value, dict) else enumerate(value)
            pending += reversed([((*path, key), item) for key, item in items])


def _check_value(path: KeyPath, value: Any) -> Iterator[Fault]:
    if len(path) > MAX_DEPTH:
        yield _fault(path[:4], TOO_DEEP)
    elif problem := scalar_problem(value) or scalar_problem(path[-1]):
        yield _fault(path[:-1] if scalar_problem(path[-1]) else path, problem)


def _check_values(spec: JobSpec) -> Iterator[Fault]:
    faults = (fault for found in _walk(("params",), spec.params) for fault in _check_value(*found))
    if first := list(islice(faults, MAX_FAULTS)):
        yield from first
        return
    sizes = {key: len(json.dumps(value)) for key, value in spec.params.items()}
    seats_in = Counter(
        scope
        for role, ids in spec.parties.items()
        for party in ids
        for scope in (role, party, f"{role}:{party}")
    )
    filled_characters = given_characters = 0
    for root, values in chain.from_iterable(_parameter_sets(spec, name) for name in spec.steps):
        tasks = seats_in[str(root[3])] if root[2] == "at" else _seat_count(spec, str(root[1]))
        for path, value in _walk(root, values):
            yield from _check_value(path, value)
            text = value if isinstance(value, str) else ""
            given_characters += tasks * (_VALUE_CHARACTERS + len(text) + len(str(path[-1])))
            for key in (match[1] for match in PLACEHOLDER.finditer(text)):
                if key not in sizes:
                    yield _fault(path, *unknown_placeholder(key, sizes))
                filled_characters += sizes.get(key, 0)
                given_characters += tasks * sizes.get(key, 0)
                if filled_characters > MAX_CHARACTERS:
                    yield _fault(
                        ("params",), f"The placeholders stand for more than {MAX_CHARACTERS:,} characters."
                    )
                    return
            if given_characters > MAX_PARAMETER_CHARACTERS:
                message = (
                    f"The parameters of all tasks come to more than {MAX_PARAMETER_CHARACTERS:,} characters."
                )
                yield _fault(root, message, "Keep bulk data in a table.")
                return


def _upstream(spec: JobSpec) -> dict[str, list[str]]:
    return {name: [s for s in step.upstream() if s in spec.steps] for name, step in spec.steps.items()}


def _acyclic_part(spec: JobSpec) -> list[str]:
    names = list(spec.steps)
    waits_for = []
    followers: dict[str, list[int]] = {name: [] for name in names}
    for position, sources in enumerate(_upstream(spec).values()):
        waits_for.append(len(sources))
        for source in sources:
            followers[source].append(position)
    ready = [position for position, count in enumerate(waits_for) if count == 0]
    order = []
    while ready:
        order.append(names[heapq.heappop(ready)])
        for position in followers[order[-1]]:
            waits_for[position] -= 1
            if waits_for[position] == 0:
                heapq.heappush(ready, position)
    return order


def _cycles(spec: JobSpec) -> Iterator[Fault]:
    ordered = set(_acyclic_part(spec))
    if len(ordered) == len(spec.steps):
        return
    upstream, seen = _upstream(spec), set(ordered)
    for name in spec.steps:
        trail = []
        # A step that could not be ordered waits for another such step, so every trail ends in a cycle.
        while name not in seen:
            seen.add(name)
            trail.append(name)
            name = next(source for source in upstream[name] if source not in ordered)
        if name in trail:
            cycle = trail[trail.index(name) :]
            shown = cycle if len(cycle) <= 12 else [*cycle[:10], f"{len(cycle) - 10} more"]
            key = "needs" if (cycle * 2)[1] in spec.steps[name].needs else "inputs"
            message = f"Steps wait for each other in a cycle: {' -> '.join([*shown, name])}."
            yield _fault(("steps", name, key), message, "Remove one of these links.")
