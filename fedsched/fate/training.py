"""Translates a DSL and a conf into one job spec, and maps the spec's faults back to those two files."""

from collections.abc import Mapping
from typing import Any

from fedsched.core.errors import Invalid
from fedsched.core.jobfile.documents import read_document
from fedsched.core.jobfile.draft import Draft
from fedsched.core.jobfile.schema import keys_of
from fedsched.core.spec.faults import Fault, KeyPath, refusal
from fedsched.core.spec.graph import nearest
from fedsched.core.spec.parameters import merge, split_common
from fedsched.core.spec.spec import NEED_RUN, JobSpec, Step
from fedsched.core.spec.values import describe
from fedsched.fate.conf import COMMON_SETTINGS, Conf, Layer, Seat
from fedsched.fate.dsl import Dsl
from fedsched.fate.modules import MODULES, SUPPORTED
from fedsched.fate.rules import Given, Module

Source = str | Mapping[str, Any]

# For each field of the spec, the job parameter that sets it.
_SETTING_OF = {
    "cores": "task_cores",
    "retries": "auto_retries",
    "retry_delay": "auto_retry_delay",
    "parallelism": "task_parallelism",
    "timeout": "timeout",
    "reuse": "inheritance_info",
    "polled": "federated_status_collect_type",
    "users": "user",
}
_FIELD_OF = {setting: field for field, setting in _SETTING_OF.items()}


def translate(dsl: Source | None, conf: Source, dsl_file: str = "dsl", conf_file: str = "conf") -> Draft:
    """A training job. Raises `Invalid` if no spec can be made; otherwise the draft holds the faults."""
    faults: list[Fault] = []
    graph = None
    try:
        if dsl is None:
            faults.append(Fault(message="A training job needs a DSL.", hint="Give it with -d DSL.json."))
        else:
            graph = Dsl(read_document(dsl, dsl_file))
            faults += graph.faults
    except Invalid as error:
        faults += [Fault(**fault) for fault in error.faults]
    try:
        settings = Conf(read_document(conf, conf_file))
        settings.check_version()
        job, every_step = _job_settings(settings)
        translation = _Translation(graph, settings) if graph else None
        steps = translation.steps(every_step) if translation else {}
        faults += settings.faults
    except Invalid as error:
        raise refusal(faults + [Fault(**fault) for fault in error.faults]) from None
    if graph is None or translation is None or not graph.is_whole or not settings.role:
        raise refusal(faults)
    return Draft(
        JobSpec.model_validate({**job, "parties": settings.role, "users": settings.users, "steps": steps}),
        faults,
        graph.notes + settings.notes,
        initiator=settings.initiator,
        cores_hint="Lower `task_cores` or `task_parallelism` under job_parameters.common.",
        spellings={component: name for name, component in reversed(list(MODULES.items()))},
        locator=translation.locate,
    )


def _job_settings(conf: Conf) -> tuple[dict[str, Any], dict[str, Any]]:
    """The fields of the job, and those of every step."""
    job: dict[str, Any] = {}
    step: dict[str, Any] = {}
    for key, value in conf.settings.items():
        path = (*COMMON_SETTINGS, key)
        if isinstance(value, str) and value.isascii() and value.isdigit() and len(value) < 10:
            value = int(value)  # FATE converts them too.
        match key:
            case "task_cores" | "auto_retries" | "auto_retry_delay":
                step[_FIELD_OF[key]] = conf.read(path, value, keys_of(Step)[_FIELD_OF[key]])
            case "task_parallelism" | "timeout":
                job[_FIELD_OF[key]] = conf.read(path, value, keys_of(JobSpec)[_FIELD_OF[key]])
            case "federated_status_collect_type":
                job["polled"] = conf.text(path, value, "PUSH or PULL", "PULL") is not None
            case "inheritance_info":
                job["reuse"] = _reused_job(conf, path, value)
            case "job_type":
                conf.expected(path, value, "'train' in a job with a DSL (or 'predict', with a model)")
            case _:
                conf.note(path, f"{key} has no effect in training: each job's model gets its own.")
    return {k: v for k, v in job.items() if v is not None}, {k: v for k, v in step.items() if v is not None}


def _reused_job(conf: Conf, path: KeyPath, value: Any) -> str | None:
    if not (section := conf.mapping(path, value, "a mapping with the key `job_id`")):
        return None
    section = conf.keys(path, section, ("job_id", "component_list"))
    if section.get("component_list"):
        message = "The steps that are unchanged at every party are reused, whether or not they are listed."
        conf.note((*path, "component_list"), message)
    return conf.id((*path, "job_id"), section.get("job_id"), "a job")


class _Translation:
    """Builds the spec's steps from a DSL and a conf, and locates faults in them."""

    def __init__(self, dsl: Dsl, conf: Conf) -> None:
        self.dsl, self.conf = dsl, conf
        self._fitters: dict[str, str] = {}

    def steps(self, shared: dict[str, Any]) -> dict[str, Any]:
        names = set(self.dsl.names)
        for name in [name for name in self.conf.steps if names and name not in names][:20]:
            message = f"The DSL has no step {describe(name)}, so its parameters have no effect."
            self.conf.note(self.conf.steps[name][0].path, message, nearest(name, names, "steps"))
        steps, noted = {}, set()
        for name, step in self.dsl.steps.items():
            module = SUPPORTED.get(step.module)
            if module and module.note and module.name not in noted:
                noted.add(module.name)
                self.dsl.notes.insert(0, self.dsl.document.fault(("components", name), module.note))
            parameters = self._module_parameters(name, module) if module else self._own_parameters(name)
            uses = module.component if module else step.module
            steps[name] = {**shared, **parameters, "uses": uses, "inputs": step.inputs}
        return steps

    def _own_parameters(self, name: str) -> dict[str, Any]:
        """A user's component gets its parameters as they are."""
        common: dict[str, Any] = {}
        at: dict[str, dict[str, Any]] = {}
        for layer in self.conf.steps.get(name, []):
            if layer.seats is None:
                common = layer.values
            for scope in map(":".join, sorted(layer.seats or ())):
                at[scope] = merge(at.get(scope, {}), layer.values)
        return {"with": common, "at": at}

    def _module_parameters(self, name: str, module: Module) -> dict[str, Any]:
        seats = [seat for seat in self.conf.seats if seat[0] in module.roles]
        fitter = self._fitter(name)
        for layer in self.conf.steps.get(name, []):
            if not any(layer.covers(seat) for seat in seats):
                Given(module, [layer], self.conf)  # For its misspellings.
                if seats and layer.values != {NEED_RUN: False}:
                    self.conf.note(
                        layer.path, f"This role does not run {module.name}, so this has no effect."
                    )
        by_seat: dict[str, dict[str, Any]] = {}
        # Seats that the same layers cover are translated once.
        done: dict[tuple[KeyPath, ...], dict[str, Any]] = {}
        for seat in seats:
            own, inherited = self._layers(name, seat), self._layers(fitter, seat)
            if (key := tuple(layer.path for layer in own + inherited)) not in done:
                given = effective = Given(module, own, self.conf)
                if fitter != name:
                    effective = Given(module, inherited, self.conf)
                    self._note_overruled(given, effective, fitter)
                need_run = {NEED_RUN: given.values[NEED_RUN]} if NEED_RUN in given.values else {}
                done[key] = need_run | effective.translate()
            by_seat[":".join(seat)] = done[key]
        common, at = split_common(by_seat)
        return {"with": common, "at": at}

    def _layers(self, name: str, seat: Seat) -> list[Layer]:
        return [layer for layer in self.conf.steps.get(name, []) if layer.covers(seat)]

    def _fitter(self, name: str) -> str:
        """The step whose parameters hold. One that only applies a model uses those that fitted it."""
        trail = set()
        while name not in self._fitters and name not in trail:
            trail.add(name)
            step = self.dsl.steps[name]
            source = step.inputs.get("model", [""])[0].partition(".")[0]
            same_module = source in self.dsl.steps and self.dsl.steps[source].module == step.module
            if same_module and "train_data" not in step.inputs:
                name = source
        fitter = self._fitters.get(name, name)
        self._fitters |= dict.fromkeys(trail, fitter)
        return fitter

    def _note_overruled(self, own: Given, inherited: Given, fitter: str) -> None:
        for key, value in own.values.items():
            if key != NEED_RUN and value not in (inherited[key], own.module.rules[key].default):
                message = (
                    f"This has no effect: the step applies the model of {fitter!r}, with its parameters."
                )
                self.conf.note(own.paths[key], message)

    def locate(self, fault: Fault) -> Fault:
        conf, dsl = self.conf.document, self.dsl.document
        match fault.path:
            case ("parties", *rest):
                return conf.place(fault, ("role", *rest))
            case ("initiator", *_):
                return conf.place(fault, fault.path)
            case ("steps", _, str(key), *_) | (str(key), *_) if key in _SETTING_OF:
                return conf.place(fault, (*COMMON_SETTINGS, _SETTING_OF[key]))
            case ("steps", str(name), "with", *rest):
                return conf.place(fault, self._parameter_path(name, None, tuple(rest), fault.party_id))
            case ("steps", str(name), "at", str(scope), *rest):
                return conf.place(fault, self._parameter_path(name, scope, tuple(rest), fault.party_id))
            case ("steps", name, "uses" | "roles", *_):
                return dsl.place(fault, ("components", name, "module"))
            case ("steps", str(name), "inputs", *rest) if name in self.dsl.steps:
                path = self.dsl.steps[name].input_paths.get(str(rest[0])) if rest else None
                return dsl.place(fault, path or ("components", name, "input"))
            case ("steps", *rest):
                return dsl.place(fault, ("components", *rest[:1]))
        return fault

    def _parameter_path(self, name: str, scope: str | None, rest: KeyPath, party: str | None) -> KeyPath:
        """Where the value was set for the seat at fault, or else where it could be."""
        seats = [seat for seat in self.conf.seats if scope in (None, *seat, ":".join(seat))]
        seats = [seat for seat in seats if seat[1] == party] or seats
        module = SUPPORTED.get(self.dsl.steps[name].module) if name in self.dsl.steps else None
        if module and rest and rest[0] != NEED_RUN:
            key = module.fate_key(str(rest[0]))
            rest = ("table",) if key == "table.name" else tuple(key.split("."))
            name = self._fitter(name)
        layers = [x for x in self.conf.steps.get(name, []) if any(x.covers(seat) for seat in seats)]
        # With no seat named, the common value is the one meant.
        for layer in reversed(layers) if scope or party else layers:
            if _holds(layer.values, rest[:2] if module else rest[:1]):
                return (*layer.path, *rest)
        if (scope or party) and len(seats) == 1:
            role, member = seats[0]
            position = str(self.conf.role[role].index(member))
            return ("component_parameters", "role", role, position, name, *rest)
        return ("component_parameters", "common", name, *rest)


def _holds(values: Any, path: KeyPath) -> bool:
    for key in path:
        if not isinstance(values, dict) or key not in values:
            return False
        values = values[key]
    return True
