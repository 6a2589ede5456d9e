"""Turns a training job into the job that replays its fitted steps on new tables."""

from collections.abc import Collection, Mapping

from fedsched.core.errors import Invalid, suggest
from fedsched.core.spec.catalog import ComponentInfo
from fedsched.core.spec.plan import FREE_ROLE, Plan
from fedsched.core.spec.quorum import Absence, exchanges
from fedsched.core.spec.spec import MODEL_OUTPUT, JobSpec, ModelRef, Step
from fedsched.core.tasks import Seat

# Inputs that carry further rows to judge a model by. A prediction has one set of rows.
_SIDE_INPUTS = ("validate_data", "test_data", "eval_data")
_SELECTION = "hetero_feature_selection"
# Built-in components whose result for one column depends on no other feature.
_BY_COLUMN = ("encode", "data_transform", "feature_scale", "hetero_feature_binning", "intersection")


def model_sources(step: Step) -> list[str]:
    """The steps whose models this one takes as inputs."""
    references = [reference.partition(".") for given in step.inputs.values() for reference in given]
    return [source for source, _, output in references if output == MODEL_OUTPUT]


def selected_later(plan: Plan, step: str, seat: Seat) -> bool:
    """Whether the step's rows reach a selection before any step that could need a column that it dropped."""
    while len(after := plan.downstream[step]) == 1:
        uses = plan.spec.steps[step := after[0]].uses
        if seat in plan.working_seats[step] and uses not in _BY_COLUMN:
            return uses == _SELECTION
    return False


def final_steps(trained: Plan, fitted: Collection[str], components: Mapping[str, ComponentInfo]) -> list[str]:
    """The steps that the training ended at. Refuses a job whose learners saved nothing."""
    steps = trained.spec.steps
    learners = [
        name for name in trained.order if "train_data" in steps[name].inputs and trained.working_seats[name]
    ]
    if learners and not any(name in fitted for name in trained.with_downstream(learners)):
        raise Invalid(
            f"The job has no model to predict with: step {learners[-1]} saved none, as happens with `cv`.",
            "Train it again without `cv`. To replay only the steps before it, name the last with --step.",
        )

    # A step that only applies another's model, to held-out rows say, is not where the training ended.
    def trains(name: str) -> bool:
        return not model_sources(steps[name]) or name in learners

    # Nor is one that a prediction leaves out, such as statistics.
    left_out = {name for name, info in components.items() if not info.in_prediction}
    saved = [name for name in trained.order if name in fitted]
    candidates = [name for name in saved if steps[name].uses not in left_out] or saved
    training = set(filter(trains, candidates))
    ends = [name for name in candidates if trained.with_downstream([name]) & training == {name}]

    # A step that restores the labels in a learner's scores belongs to the model.
    def last_of(learner: str) -> str:
        after = (name for name in trained.downstream[learner] if name in candidates)
        return next((name for name in after if steps[name].uses == "label_transform"), learner)

    return [last_of(name) for name in ends if name in learners] or ends or candidates[-1:]


def replay(trained: Plan, last: str, components: Mapping[str, ComponentInfo], model: ModelRef) -> JobSpec:
    """The step `last`, and the steps that its rows came through."""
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
    changes |= {"sweep": None, "settings": []}
    return spec.model_copy(update={**changes, "steps": dict(reversed(steps.items()))})


def without_absent(spec: JobSpec, absent: Collection[Absence]) -> JobSpec:
    """Leaves out of a prediction the parties that missed any of its steps in training."""
    plan = Plan(spec.text())
    without = [
        a.party_id for a in absent if not {step for step, _ in plan.work_at(a.party_id)} <= set(a.steps)
    ]
    return spec.model_copy(update={"without": sorted({*spec.without, *without})})


def alone(
    spec: JobSpec,
    trained: JobSpec,
    components: Mapping[str, ComponentInfo],
    own: str,
    choices: Collection[str],
) -> JobSpec:
    """The prediction at this party only, if it holds the whole model and no other party's table was chosen."""
    plan, roles = Plan(spec.text()), [role for role, parties in spec.parties.items() if own in parties]
    scopes = {own, *(f"{role}:{own}" for role in roles)}
    only_own = scopes | {role for role in roles if spec.parties[role] == [own]}
    before = _tables_read(trained, components)
    chosen = {
        place[1].party_id
        for place, table in _tables_read(spec, components).items()
        if before.get(place) != table
    }
    if chosen - {own} or any(choice.partition("=")[0] not in only_own for choice in choices if "=" in choice):
        return spec
    if any(exchanges(plan, step, role, components) for step in plan.order for role in spec.parties):
        return spec
    if not any(
        components[step.uses].predicts_alone for step in spec.steps.values() if step.uses in components
    ):
        return spec
    steps = {}
    for name, step in spec.steps.items():
        if not (kept := [role for role in step.roles if role in roles and role != FREE_ROLE]):
            return spec
        applying = {own, *kept, *(f"{role}:{own}" for role in kept)}
        at = {scope: values for scope, values in step.at.items() if scope in applying}
        steps[name] = step.model_copy(update={"roles": kept, "at": at})
    parties = {role: [own] for role in roles if role != FREE_ROLE}
    return spec.model_copy(update={"parties": parties, "steps": steps, "quorum": {}, "without": []})


def _tables_read(spec: JobSpec, components: Mapping[str, ComponentInfo]) -> dict[tuple[str, Seat, str], str]:
    """By step, seat and parameter, the stored tables whose rows can reach the prediction's last step."""
    plan, read = Plan(spec.text()), {}
    needed = {plan.order[-1]: set(plan.seats[plan.order[-1]])}
    for name in reversed(plan.order):
        info, seats = components.get(spec.steps[name].uses), needed.get(name, set())
        if seats and (info is None or info.talks != ()):
            seats = set(plan.seats[name])
        for source in plan.upstream[name]:
            needed.setdefault(source, set()).update(seats.intersection(plan.seats[source]))
        for seat in filter(seats.__contains__, plan.working_seats[name]):
            for parameter in info.parameters if info else ():
                if parameter.is_table and (
                    table := spec.parameters(name, *seat).get(parameter.name, parameter.default)
                ):
                    read[name, seat, parameter.name] = str(table)
    return read


def with_table(spec: JobSpec, step: str, seat: Seat, parameter: str, table: str) -> JobSpec:
    definition, scope = spec.steps[step], f"{seat.role}:{seat.party_id}"
    at = {**definition.at, scope: {**definition.at.get(scope, {}), parameter: table}}
    return spec.model_copy(update={"steps": {**spec.steps, step: definition.model_copy(update={"at": at})}})


def with_tables(
    spec: JobSpec, components: Mapping[str, ComponentInfo], own: str, choices: Collection[str]
) -> JobSpec:
    """Applies `[PARTY=]NAMESPACE/NAME` choices. A role, or ROLE:PARTY, may stand for the party."""
    read = _tables_read(spec, components)
    chosen: dict[tuple[str, Seat, str], str] = {}
    for choice in choices:
        scope, _, table = choice.partition("=") if "=" in choice else (own, "", choice)
        meant = [p for p in read if scope in (p[1].party_id, p[1].role, f"{p[1].role}:{p[1].party_id}")]
        if scope in spec.without:
            raise Invalid(
                f"Party {scope} cannot score {table}: it was absent when the model was trained.",
                "Train the model again with that party, by `fedsched job rerun`.",
            )
        if not meant:
            known = {name for _, seat, _ in read for name in seat}
            raise Invalid(
                f"No step would read {table}: {scope!r} reads no table for this model.",
                suggest(scope, known, "parties and roles that do"),
            )
        if any(len({read[place] for place in meant if place[1] == seat}) > 1 for _, seat, _ in meant):
            raise Invalid(
                f"Party {scope} reads several tables for this model, so {table} cannot stand for them.",
                "Leave it out of --table, and set each with STEP@PARTY.KEY=NAMESPACE/NAME.",
            )
        if (
            len(roles := sorted({seat.role for _, seat, _ in meant})) > 1
            and len({read[p] for p in meant}) > 1
        ):
            options = " ".join(f"--table {role}:{scope}=NAMESPACE/NAME" for role in roles)
            raise Invalid(f"Party {scope} reads a table in each of its roles.", f"Name each: {options}.")
        chosen |= dict.fromkeys(meant, table)
    for choice in choices:
        if (table := choice.rpartition("=")[2]) not in chosen.values():
            raise Invalid(
                f"No step would read {table}: a later --table takes its place.", "Give one of them."
            )
    replaced = {(seat.party_id, read[step, seat, key]) for step, seat, key in chosen}
    for (step, seat, key), table in read.items():
        if (step, seat, key) in chosen:
            spec = with_table(spec, step, seat, key, chosen[step, seat, key])
        elif (seat.party_id, table) in replaced:
            raise Invalid(
                f"As {seat.role}, party {seat.party_id} would still read the training table {table}.",
                f"Name the party for all its roles, as in --table {seat.party_id}=NAMESPACE/NAME.",
            )
    return spec
