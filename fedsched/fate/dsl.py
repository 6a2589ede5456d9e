"""Reads FATE's DSL: the steps, and which outputs feed which inputs."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from fedsched.core.errors import suggest
from fedsched.core.jobfile.documents import Document, read_document
from fedsched.core.jobfile.reading import Reading
from fedsched.core.spec.faults import Fault, KeyPath, refusal
from fedsched.core.spec.graph import check_size
from fedsched.core.spec.spec import MODEL_OUTPUT
from fedsched.core.spec.values import describe
from fedsched.fate.modules import SUPPORTED, UNSUPPORTED

_STEP_KEYS = ("module", "input", "output", "provider", "need_deploy", "CodePath")
_INPUT_KINDS = ("data", "model", "isometric_model", "cache")
_OUTPUT_KINDS = ("data", "model", "cache")


@dataclass
class DslStep:
    """Holds one step of a DSL."""

    module: str
    outputs: dict[str, list[str]]  # By kind, as written.
    inputs: dict[str, list[str]] = field(default_factory=dict)  # In the job spec's terms.
    input_paths: dict[str, KeyPath] = field(default_factory=dict)


class Dsl(Reading):
    """Reads a DSL, and collects its faults and notes."""

    def __init__(self, document: Document) -> None:
        super().__init__(document)
        self.steps: dict[str, DslStep] = {}
        self.unsupported: list[Fault] = []
        sections = self._sections()
        self.names = list(sections)
        inputs = {name: self._read_step(name, section) for name, section in sections.items()}
        for name in self.steps:
            self._read_inputs(name, inputs[name])
        # Whether a job spec can be made of it.
        self.is_whole = 0 < len(self.steps) == len(sections) and not any(
            step.module in UNSUPPORTED for step in self.steps.values()
        )

    def _sections(self) -> dict[str, Any]:
        what = "a DSL with the key `components`"
        if not (root := self.mapping((), self.document.value, what, required=True)):
            return {}
        root = self.keys((), root, ("components", "provider"))
        self._check_provider(("provider",), root.get("provider"))
        what = 'a mapping of at least one step, such as {"reader_0": {"module": "Reader"}}'
        sections = self.mapping(("components",), root.get("components"), what, required=True)
        for fault in check_size({}, len(sections)):
            self.fault(("components",), fault.message, fault.hint)
            return {}
        return sections

    def _check_provider(self, path: KeyPath, provider: Any) -> None:
        if provider not in (None, "fate", "fate_flow"):
            self.note(path, "There are no providers here: each party runs the components it has.")

    def _read_step(self, name: str, section: Any) -> Any:
        path = ("components", name)
        if not (section := self.mapping(path, section, 'a step such as {"module": "Reader"}', required=True)):
            return None
        section = self.keys(path, section, _STEP_KEYS)
        self._check_provider((*path, "provider"), section.get("provider"))
        if section.get("need_deploy") is False:
            self.note((*path, "need_deploy"), "This has no effect: a model needs no deploying.")
        module = self.name((*path, "module"), section.get("module"), "a module")
        if module in UNSUPPORTED:
            message = f"Step {describe(name)} uses FATE's module {module!r}, which is not supported."
            self.fault((*path, "module"), message, f"The supported ones are {', '.join(SUPPORTED)}.")
            self.unsupported.append(self.faults[-1])
        here = (*path, "output")
        declared = self.mapping(here, section.get("output"), 'a mapping such as {"data": ["data"]}')
        outputs = {
            kind: [self.name(*item, "an output") or "" for item in self.items((*here, kind), names)]
            for kind, names in self.keys(here, declared, _OUTPUT_KINDS).items()
        }
        if self.name(path, name, "a step") and module:
            self.steps[name] = DslStep(module, outputs)
        return section.get("input")

    def _read_inputs(self, name: str, section: Any) -> None:
        path = ("components", name, "input")
        section = self.mapping(path, section, 'a mapping such as {"data": {"data": ["reader_0.data"]}}')
        for kind, value in self.keys(path, section, _INPUT_KINDS).items():
            if kind != "data":
                self._link(name, (*path, kind), kind, "cache" if kind == "cache" else "model", value)
                continue
            what = 'a mapping of slots to outputs, such as {"data": ["reader_0.data"]}'
            for slot, listed in self.mapping((*path, kind), value, what).items():
                self._link(name, (*path, kind, slot), slot, kind, listed)

    def _link(self, name: str, path: KeyPath, slot: str, kind: str, listed: Any) -> None:
        step, items = self.steps[name], self.items(path, listed)
        if not items or not self.name(path, slot, "an input"):
            return
        if (module := SUPPORTED.get(step.module)) and slot in module.spare_inputs:
            self.note(path, f"The input {slot!r} has no effect: the step does that work itself.")
            return
        if module and slot not in module.inputs:
            message = f"The input {slot!r} of {step.module} (step {name!r}) is not supported."
            self.fault(path, message, suggest(slot, module.inputs, "supported inputs"))
            return
        references = [reference for item in items if (reference := self._reference(*item, kind))]
        if references:
            step.inputs.setdefault(slot, []).extend(references)
            step.input_paths[slot] = path

    def _reference(self, path: KeyPath, value: Any, kind: str) -> str | None:
        if (reference := self.text(path, value, "a reference of the form STEP.OUTPUT")) is None:
            return None
        name, _, output = reference.partition(".")
        if name == "pipeline" and name not in self.steps:
            message = f"The input {describe(reference)}, a deployed model's, is not supported in training."
            self.fault(path, message, 'To predict, set "job_type": "predict" under job_parameters.common.')
            return None
        if not output or name not in self.steps:
            return reference  # The check of the graph reports it.
        source = self.steps[name]
        declared, module = source.outputs.get(kind, []), SUPPORTED.get(source.module)
        if not declared or (kind == "data" and output not in declared):
            message = f"Step {name!r} declares no {kind} output {output!r}."
            self.fault(path, message, suggest(output, declared[:30], f"{kind} outputs that it declares"))
            output = declared[0] if declared else output
        if kind == "model":
            return f"{name}.{MODEL_OUTPUT}"
        if module is None:
            return f"{name}.{output}"
        position = declared.index(output) if output in declared else 0
        if kind == "cache" or position >= len(module.outputs):
            self.fault(path, f"{source.module} (step {name!r}) does not make the {kind} output {output!r}.")
            position = 0
        return f"{name}.{module.outputs[position]}"


def refuse_unsupported(dsl: str | Mapping[str, Any], file: str = "dsl") -> None:
    """For a prediction's DSL, which is otherwise not read: a module that is missing explains a missing model."""
    if faults := Dsl(read_document(dsl, file)).unsupported:
        raise refusal(faults)
