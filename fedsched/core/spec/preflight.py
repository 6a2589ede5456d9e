"""Checks a job's steps against the components that a party has installed."""

from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

from fedsched.core.errors import closest, suggest
from fedsched.core.spec.catalog import ComponentInfo
from fedsched.core.spec.faults import Fault, KeyPath
from fedsched.core.spec.graph import check_graph
from fedsched.core.spec.plan import Plan
from fedsched.core.spec.spec import MODEL_OUTPUT, NEED_RUN, POOLED, JobSpec, Step
from fedsched.core.tasks import Seat

Components = Mapping[str, ComponentInfo]


def fill_roles(
    spec: JobSpec, party: str, components: Components, spell: Callable[[str], str]
) -> tuple[JobSpec, list[Fault]]:
    """Gives each step without `roles` those of the job's roles that its component serves, and fills in `pooled`."""
    steps, faults = dict(spec.steps), []
    for name, step in spec.steps.items():
        if step.roles:
            continue
        info = components.get(step.uses)
        roles = [role for role in spec.parties if info is None or info.roles is None or role in info.roles]
        if info and info.default_roles:
            usual = [role for role in roles if role in info.default_roles]
            roles = usual or [role for role in roles if role != "arbiter"]  # An arbiter holds no table.
        if info is None:
            faults.append(not_installed(name, step.uses, party, [spell(known) for known in components]))
        elif not roles:
            message = f"Step {name} uses {spell(step.uses)}, which serves none of the job's roles."
            hint = f"It serves: {', '.join(info.roles or ())}."
            faults.append(Fault(message=message, hint=hint, path=("steps", name, "uses")))
        steps[name] = step.model_copy(update={"roles": roles or list(spec.parties)})
    return spec.model_copy(update={"steps": steps | _pooled(steps, components)}), faults


def _pooled(steps: Mapping[str, Step], components: Components) -> dict[str, Step]:
    """The steps that prepare rows for a model which the parties share, with `pooled` on unless the job sets it."""
    known = {name: components[step.uses] for name, step in steps.items() if step.uses in components}
    waiting = [name for name, info in known.items() if info.same_columns]
    before: set[str] = set()
    while waiting:
        for slot, references in steps[waiting.pop()].inputs.items():
            sources = {reference.partition(".")[0] for reference in references} & steps.keys() - before
            if slot not in ("validate_data", "test_data"):
                before |= sources
                waiting += sources
    return {
        name: step.model_copy(update={"with_": {**step.with_, POOLED: True}})
        for name, step in steps.items()
        if name in before and name in known and known[name].pools and step.with_.get(POOLED) is None
    }


def talks(plan: Plan, step: str, seat: Seat, info: ComponentInfo) -> tuple[tuple[str, str], ...] | None:
    """The pairs of roles that exchange messages in this step. None if its component does not say."""
    pooled = info.pools and plan.spec.model is None and plan.spec.parameters(step, *seat).get(POOLED)
    return (*info.talks, ("guest", "*")) if pooled and info.talks is not None else info.talks


def sound_part(spec: JobSpec, faults: Collection[Fault]) -> JobSpec | None:
    """What can still be checked of a job whose graph has these faults. None if nothing can.

    A step with a faulty link loses its links, and a step with any other fault is left out.
    """
    if any(len(fault.path) < 3 or fault.path[0] != "steps" for fault in faults):
        return None
    unlinked = {fault.path[1] for fault in faults}
    dropped = {fault.path[1] for fault in faults if fault.path[2] not in ("inputs", "needs")}
    steps = {
        name: step.model_copy(update={"inputs": {}, "needs": []})
        if name in unlinked or not dropped.isdisjoint(step.upstream())
        else step
        for name, step in spec.steps.items()
        if name not in dropped
    }
    rest = spec.model_copy(update={"steps": steps})
    return None if check_graph(rest) else rest


def not_installed(step: str, uses: str, party: str, known: Collection[str] | None) -> Fault:
    """`known` is left out for a partner, which is not told what else is installed."""
    return Fault(
        code="component",
        message=f"Step {step} uses {uses!r}, which is not installed at party {party}.",
        hint=f"Ask party {party} to install it." if known is None else suggest(uses, known, "components"),
        meant=closest(uses, known or ()),
        party_id=party,
        path=("steps", step, "uses"),
    )


def arguments(plan: Plan, step: str, seat: Seat, info: ComponentInfo, key_length_min: int) -> dict[str, Any]:
    """What the component is called with at this party."""
    values = plan.spec.parameters(step, *seat)
    values.pop(NEED_RUN, None)
    for parameter in info.parameters:
        length = values.get(parameter.name, parameter.default)
        if parameter.is_key_length and length is not None and not _at_least(length, key_length_min):
            values[parameter.name] = key_length_min
    return values


def _at_least(length: Any, minimum: int) -> bool:
    try:
        return float(length) >= minimum
    except (TypeError, ValueError, OverflowError):
        return True  # Not a number at all, which the component's own check refuses.


def tables_named(values: Mapping[str, Any], info: ComponentInfo) -> dict[str, str]:
    """By parameter, the stored tables that a task with these values may read."""
    named = {p.name: values.get(p.name, p.default) for p in info.parameters if p.is_table}
    return {parameter: table for parameter, table in named.items() if isinstance(table, str)}


def parameter_path(spec: JobSpec, step: str, seat: Seat, path: KeyPath) -> KeyPath:
    """Where a task's parameter was written: in the narrowest scope that sets it."""
    for scope in (f"{seat.role}:{seat.party_id}", seat.party_id, seat.role):
        if path and path[0] in spec.steps[step].at.get(scope, {}):
            return ("steps", step, "at", scope, *path)
    return ("steps", step, "with", *path)


def check_step(plan: Plan, name: str, components: Components) -> Iterator[Fault]:
    """Checks that a step has the inputs and roles that its component needs."""
    step, working = plan.spec.steps[name], plan.working_seats[name]
    info = components[step.uses]
    here: KeyPath = ("steps", name)
    for role in step.roles:
        if info.roles is not None and role not in info.roles:
            message = f"Step {name} is given the role {role}, which {step.uses} does not serve."
            yield Fault(
                message=message, hint=suggest(role, info.roles, "roles that it serves"), path=(*here, "roles")
            )
    if not working:
        return
    for role in () if info.predicts_alone and plan.spec.model else info.required_roles:
        if not any(seat.role == role for seat in working):
            message = f"Step {name} has no {role}, which {step.uses} cannot do without."
            yield Fault(message=message, hint="Add that role to the job and the step.", path=here)
    # A prediction has no inputs for models or held-out rows.
    for slot in info.required_inputs if plan.spec.model is None else ():
        if not step.inputs.get(slot):
            message = f"Step {name} lacks the input {slot!r}."
            yield Fault(message=message, hint="Give it as STEP.OUTPUT.", path=(*here, "inputs"))
    for slot, references in step.inputs.items():
        if slot not in info.inputs:
            message = f"Step {name} is given the input {slot!r}, which {step.uses} does not take."
            yield Fault(
                message=message, hint=suggest(slot, info.inputs, "inputs"), path=(*here, "inputs", slot)
            )
        for reference in references:
            source, _, output = reference.partition(".")
            maker = components.get(plan.spec.steps[source].uses)
            if maker is not None and output not in (*maker.outputs, MODEL_OUTPUT):
                message = f"Step {name} reads {reference}, but step {source} has no output {output!r}."
                hint = suggest(output, maker.outputs, "outputs")
                yield Fault(message=message, hint=hint, path=(*here, "inputs", slot))
    yield from _disagreements(plan, name, info)


def _disagreements(plan: Plan, name: str, info: ComponentInfo) -> Iterator[Fault]:
    given = {seat: plan.spec.parameters(name, *seat) for seat in plan.working_seats[name]}
    defaults = {parameter.name: parameter.default for parameter in info.parameters}
    for key in info.agree:
        values = {seat: own.get(key, defaults.get(key)) for seat, own in given.items()}
        first = next(iter(values.values()))
        if any(value != first for value in values.values()):
            each = ", ".join(f"{value!r} at {seat.role} {seat.party_id}" for seat, value in values.items())
            paths = [parameter_path(plan.spec, name, seat, (key,)) for seat in values]
            yield Fault(
                message=f"Step {name} needs one value of {key} at every role, but has {each}.",
                hint="Set it once, for all roles.",
                path=max(paths, key=len),
            )


def bare_sums(plan: Plan, name: str, info: ComponentInfo) -> Iterator[Fault]:
    """A warning if a step's secure sum has so few contributors that it hides nothing."""
    parties = sorted({seat.party_id for seat in plan.working_seats[name] if seat.role in info.sums_over})
    if len(parties) == 2 and plan.spec.model is None:
        yield Fault(
            message=f"Step {name} adds up the updates of only two contributors, parties {' and '.join(parties)}, "
            "so each can work out the other's update from the sum.",
            hint="Secure aggregation hides an update only among three or more.",
            path=("steps", name),
        )


def partners(plan: Plan, step: str, seat: Seat, info: ComponentInfo) -> list[str]:
    """The other parties that a task exchanges messages with, or may if its component does not say."""
    pairs = talks(plan, step, seat, info)

    def talk(one: str, other: str) -> bool:
        return any(a in ("*", one) and b in ("*", other) for a, b in pairs or ())

    return sorted(
        {
            other.party_id
            for other in plan.working_seats[step]
            if info.talks is None or talk(seat.role, other.role) or talk(other.role, seat.role)
        }
        - {seat.party_id}
    )


def differing_sources(digests: Mapping[str, Mapping[str, str]]) -> Iterator[Fault]:
    """A warning for each component of which the parties have different copies. `digests` is by party."""
    for name in sorted({name for own in digests.values() for name in own}):
        copies = {party: own[name] for party, own in digests.items() if name in own}
        if len(set(copies.values())) > 1:
            each = ", ".join(f"{digest} at party {party}" for party, digest in copies.items())
            yield Fault(
                message=f"The parties' copies of component {name} differ: its digest begins with {each}.",
                hint=f"Unless that is meant, compare them with `fedsched component show {name}`.",
            )
