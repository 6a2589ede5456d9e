"""Builds and reads the predict DSL that FATE deploys with a model, and which may add steps to it."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from fedsched.core.errors import Invalid, suggest
from fedsched.core.jobfile.documents import read_document
from fedsched.core.jobfile.draft import Draft
from fedsched.core.spec.catalog import ComponentInfo
from fedsched.core.spec.faults import refusal
from fedsched.core.spec.spec import MODEL_OUTPUT, JobSpec
from fedsched.fate.dsl import Dsl
from fedsched.fate.modules import MODULES, SUPPORTED
from fedsched.fate.prediction import Prediction
from fedsched.fate.training import Source, translate

DSL_FILE = "predict DSL"
# In the order in which FATE picks the one that a prediction keeps.
_DATA_SLOTS = ("data", "train_data", "validate_data", "test_data", "eval_data")


def module_name(component: str) -> str:
    return next((name for name, its in MODULES.items() if its == component), component)


def dsl_of(spec: JobSpec, components: Mapping[str, ComponentInfo], fitted: Collection[str]) -> dict[str, Any]:
    """For a job whose own DSL is not at hand. Its outputs have the components' names."""
    used = {ref for step in spec.steps.values() for refs in step.inputs.values() for ref in refs}
    steps = {}
    for name, step in spec.steps.items():
        inputs: dict[str, Any] = {}
        for slot, references in step.inputs.items():
            is_model = all(ref.endswith(f".{MODEL_OUTPUT}") for ref in references)
            (inputs if is_model else inputs.setdefault("data", {}))[slot] = references
        known = SUPPORTED.get(module_name(step.uses)) or components.get(step.uses)
        outputs = {"data": list(known.outputs if known else ["data"])}
        if name in fitted or f"{name}.{MODEL_OUTPUT}" in used:
            outputs["model"] = [MODEL_OUTPUT]
        steps[name] = {"module": module_name(step.uses), "input": inputs, "output": outputs}
    return {"components": steps}


def default_steps(trained: JobSpec, components: Mapping[str, ComponentInfo]) -> list[str]:
    """FATE deploys every step. One that splits the rows would leave some of them without a score."""
    return [
        name
        for name, step in trained.steps.items()
        if step.uses not in components
        or components[step.uses].in_prediction
        or len(components[step.uses].outputs) < 2
    ]


def predict_dsl(train_dsl: Mapping[str, Any], listed: Collection[str]) -> dict[str, Any]:
    """Only the listed steps. A link to another moves on to that step's own input, if it has one."""
    steps = train_dsl["components"]
    for name in listed:
        if name not in steps:
            raise Invalid(f"The model was trained without a step {name!r}.", suggest(name, steps, "steps"))

    def rows_of(name: str) -> tuple[str, list[str]]:
        given = {
            slot: refs for slot, refs in ((steps[name].get("input") or {}).get("data") or {}).items() if refs
        }
        slot = next((slot for slot in (*_DATA_SLOTS, *given) if slot in given), "data")
        return slot, _listed(given.get(slot))

    def kept(references: list[str]) -> list[str]:
        found: dict[str, None] = {}
        pending, seen = references[::-1], set()
        while pending:
            source = (reference := pending.pop()).partition(".")[0]
            if source in listed:
                found[reference] = None
            elif source not in seen:
                seen.add(source)
                pending += rows_of(source)[1][::-1]
        return list(found)

    deployed = {}
    for name in (name for name in steps if name in listed):
        step, inputs = steps[name], {}
        outputs = dict(step.get("output") or {})
        slot, references = rows_of(name)
        if references := kept(references):
            inputs["data"] = {"test_data" if slot in _DATA_SLOTS[1:] else slot: references}
        models = {"model": [f"pipeline.{name}.{model}" for model in _listed(outputs.pop("model", None))]}
        deployed[name] = {"module": step["module"], "output": outputs}
        if wired := inputs | (models if models["model"] else {}):
            deployed[name]["input"] = wired
    return {"components": deployed}


def _listed(value: Any) -> list[str]:
    return [value] if isinstance(value, str) else list(value or ())


def checked_dsl(source: Source, trained: JobSpec) -> dict[str, Any]:
    """A predict DSL that a user wrote. Raises `Invalid` with its faults."""
    dsl: dict[str, Any] = read_document(source, DSL_FILE).value
    if faults := Dsl(read_document(_as_trained(dsl, trained), DSL_FILE)).faults:
        raise refusal(faults)
    return dsl


def _as_trained(dsl: Any, trained: JobSpec) -> Any:
    """A step gets its own share of the model, and takes its rows at the input where it took them in training."""
    if not isinstance(dsl, dict) or not isinstance(dsl.get("components"), dict):
        return dsl  # Reading it says what is wrong.
    steps = dict(dsl["components"])
    for name, step in dsl["components"].items():
        if not isinstance(step, dict) or not isinstance(inputs := step.get("input"), dict):
            continue
        inputs = dict(inputs)
        for kind in ("model", "isometric_model"):
            given = inputs.pop(kind, None) or []
            for reference in given if isinstance(given, list) else [given]:
                if name not in trained.steps or not str(reference).startswith(f"pipeline.{name}."):
                    raise Invalid(
                        f"Step {name!r} of the predict DSL takes the model {reference!r}.",
                        "A step can take only its own, as pipeline.STEP.model. Give it its name from the training.",
                    )
        slots = [slot for slot in _DATA_SLOTS if name in trained.steps and slot in trained.steps[name].inputs]
        if slots and isinstance(rows := inputs.get("data"), dict) and len(rows) == 1:
            inputs["data"] = {slots[0]: next(iter(rows.values()))}
        steps[name] = {**step, "input": inputs}
    return {**dsl, "components": steps}


def deployed_job(
    dsl: Mapping[str, Any], wanted: Prediction, trained: JobSpec, fitted: Collection[str]
) -> Draft:
    """The steps of a prediction. One that was trained keeps its parameters, unless it fitted nothing and gets others."""
    conf = {**wanted.conf, "dsl_version": 2, "job_parameters": {}}
    draft = translate(_as_trained(dsl, trained), conf, DSL_FILE, wanted.conf_file)
    steps, own_parameters = dict(draft.spec.steps), set()
    for name, step in draft.spec.steps.items():
        before = trained.steps.get(name)
        if before is None or before.uses != step.uses or (name in wanted.overruled and name not in fitted):
            own_parameters.add(name)
        else:
            steps[name] = before.model_copy(update={"inputs": step.inputs, "needs": []})
    return replace(
        draft, spec=draft.spec.model_copy(update={"steps": steps}), notes=wanted.notes_but_for(own_parameters)
    )
