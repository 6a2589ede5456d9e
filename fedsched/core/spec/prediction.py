"""Turns a training job into the job that replays its fitted steps on new tables."""

from collections.abc import Collection, Mapping

from fedsched.core.errors import Invalid, suggest
from fedsched.core.spec.catalog import ComponentInfo
from fedsched.core.spec.plan import Plan
from fedsched.core.spec.spec import MODEL_OUTPUT, JobSpec, ModelRef, Step
from fedsched.core.tasks import Seat

# Inputs that carry further rows to judge a model by. A prediction has one set of rows.
_SIDE_INPUTS = ("validate_data", "test_data", "eval_data")


def model_sources(step: Step) -> list[str]:
    """The steps whose models this one takes as inputs."""
    references = [reference.partition(".") for given in step.inputs.values() for reference in given]
    return [source for source, _, output in references if output == MODEL_OUTPUT]


def replay(
    trained: Plan, fitted: Collection[str], components: Mapping[str, ComponentInfo], model: ModelRef
) -> JobSpec:
    """The last step that fitted a model, and the steps that its rows came through."""
    spec = trained.spec

    def main_inputs(name: str) -> dict[str, list[str]]:
        rows = {
            slot: kept
            for slot, references in spec.steps[name].inputs.items()
            if (kept := [ref for ref in references if ref.partition(".")[2] != MODEL_OUTPUT])
        }
        return {slot: refs for slot, refs in rows.items() if slot not in _SIDE_INPUTS} or dict(
            list(rows.items())[:1]
        )

    def through_dropped(reference: str) -> list[str]:
        """Skips a step that predictions leave out, and follows its input instead."""
        while True:
            source = reference.partition(".")[0]
            info = components.get(spec.steps[source].uses)
            if info is None or info.in_prediction:
                return [reference]
            if not (inputs := main_inputs(source)):
                return []
            reference = next(iter(inputs.values()))[0]

    # A step that only applies another's model, to held-out rows say, is not where the training ended.
    def trains(name: str) -> bool:
        return not model_sources(spec.steps[name]) or "train_data" in spec.steps[name].inputs

    # Nor is one that a prediction leaves out, such as statistics.
    left_out = {name for name, info in components.items() if not info.in_prediction}
    saved = [name for name in trained.order if name in fitted]
    candidates = [name for name in saved if spec.steps[name].uses not in left_out] or saved
    ends = [
        name
        for name in candidates
        if trained.with_downstream([name]).isdisjoint(set(filter(trains, candidates)) - {name})
    ]
    last = ([name for name in ends if trains(name)] or candidates)[-1]

    steps: dict[str, Step] = {}
    wanted = {last}
    for name in reversed(trained.order):
        if name in wanted:
            inputs = {
                slot: moved
                for slot, references in main_inputs(name).items()
                if (moved := [new for ref in references for new in through_dropped(ref)])
            }
            steps[name] = spec.steps[name].model_copy(update={"inputs": inputs, "needs": []})
            wanted.update(steps[name].upstream())
    changes = {"name": f"{spec.name[:190]}-predict", "model": model, "reuse": None, "users": {}}
    return spec.model_copy(update={**changes, "steps": dict(reversed(steps.items()))})


def table_parameters(spec: JobSpec, components: Mapping[str, ComponentInfo]) -> list[tuple[str, Seat, str]]:
    """Each step, seat and parameter that names a stored table."""
    return [
        (name, Seat(role, party), parameter.name)
        for name, step in spec.steps.items()
        if step.uses in components
        for parameter in components[step.uses].parameters
        if parameter.is_table
        for role in step.roles
        for party in spec.parties[role]
    ]


def with_table(spec: JobSpec, step: str, seat: Seat, parameter: str, table: str) -> JobSpec:
    definition, scope = spec.steps[step], f"{seat.role}:{seat.party_id}"
    at = {**definition.at, scope: {**definition.at.get(scope, {}), parameter: table}}
    return spec.model_copy(update={"steps": {**spec.steps, step: definition.model_copy(update={"at": at})}})


def with_tables(
    spec: JobSpec, components: Mapping[str, ComponentInfo], own: str, choices: Collection[str]
) -> JobSpec:
    """Applies `[PARTY=]NAMESPACE/NAME` choices. A role, or ROLE:PARTY, may stand for the party."""
    places = table_parameters(spec, components)
    given = {(step, seat, key): spec.parameters(step, *seat).get(key) for step, seat, key in places}
    for choice in choices:
        scope, _, table = choice.partition("=") if "=" in choice else (own, "", choice)
        meant = [p for p in places if scope in (p[1].party_id, p[1].role, f"{p[1].role}:{p[1].party_id}")]
        if not meant:
            known = {seat.party_id for _, seat, _ in places}
            raise Invalid(
                f"Party {scope!r} reads no table for this model.", suggest(scope, known, "parties that do")
            )
        if len(roles := sorted({seat.role for _, seat, _ in meant})) > 1:
            raise Invalid(
                f"Party {scope} reads a table in each of its roles.",
                f"Name the role, as in {roles[0]}={table}.",
            )
        if any(len({str(given[place]) for place in meant if place[1] == seat}) > 1 for _, seat, _ in meant):
            raise Invalid(
                f"Party {scope} reads several tables for this model, so {table} cannot stand for them.",
                "Leave it out of --table, and have it store the new rows under the training tables' names.",
            )
        for step, seat, parameter in meant:
            spec = with_table(spec, step, seat, parameter, table)
    return spec
