"""A native job file, in YAML or JSON, as a job spec."""

import json
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from fedsched.core.errors import Invalid
from fedsched.core.jobfile.documents import MAX_CHARACTERS, Document, key_text, read_document
from fedsched.core.jobfile.draft import Draft
from fedsched.core.jobfile.reading import Reading, present
from fedsched.core.spec.faults import Fault, KeyPath, refusal
from fedsched.core.spec.graph import check_size, unknown_placeholder
from fedsched.core.spec.overrides import NO_PARAMS, Override, apply_overrides, read_overrides
from fedsched.core.spec.param_types import TYPES
from fedsched.core.spec.parameters import PLACEHOLDER, substitute
from fedsched.core.spec.spec import JobSpec, Step

Check = Callable[[KeyPath, Any], Any]


def load_job(
    source: str | Mapping[str, Any],
    file: str = "job",
    params: Mapping[str, Any] = NO_PARAMS,
    assignments: Sequence[str] = (),
) -> Draft:
    """Raises `Invalid` if no spec can be made; otherwise the draft holds the faults of the file's form.

    `params` and `assignments` are those of `apply_overrides`. The graph is left to `check_graph`.
    """
    overrides = list(read_overrides(params, assignments))
    reading = _JobReading(read_document(source, file))
    spec = reading.job(overrides)
    faults = sorted(reading.faults, key=lambda fault: fault.line or 0)
    if spec is None:
        raise refusal(faults)
    try:
        spec = apply_overrides(spec, params, assignments)
    except Invalid as error:
        if not faults:
            raise
        faults.append(Fault(message=error.message, hint=error.hint))
    return Draft(spec, faults, locator=partial(_locate, reading.document, overrides))


def _locate(document: Document, overrides: list[Override], fault: Fault) -> Fault:
    path = fault.path
    if not path:
        return fault
    if path[0] == "steps" and path[2:3] == ("with",):
        # The file is not to blame for a value that was set over it.
        key = key_text((path[1], *path[3:]))
        if any(f"{key}.".startswith(f"{override.key}.") for override in overrides if "." in override.key):
            return fault.model_copy(update={"key": key})
    return document.place(fault, path)


class _JobReading(Reading):
    def __init__(self, document: Document) -> None:
        super().__init__(document)
        self._params: dict[str, Any] = {}
        self._overridden: set[str] = set()
        self._filled_characters = 0

    def job(self, overrides: list[Override]) -> JobSpec | None:
        label = partial(self.text, what="text of 1 to 200 characters")
        checks: dict[str, Check] = {
            "name": label,
            "experiment": label,
            "timeout": self.duration,
            "priority": partial(self.integer, least=-1_000_000, most=1_000_000),
            "parallelism": partial(self.integer, least=1, most=1000),
            "polled": self.boolean,
            "users": self._users,
            "param_types": self._param_types,
        }
        what = "a mapping with the keys `parties` and `steps`"
        if not (root := self.mapping((), self.document.value, what, required=True)):
            return None
        if "steps" not in root and ("components" in root or "dsl_version" in root):
            self.fault((), "This is one of FATE's files.", "Submit it with -d DSL.json -c CONF.json.")
            return None
        for key, remedy in (("reuse", "`job submit --reuse JOB`"), ("model", "`model predict`")):
            if key in root:
                self.fault((key,), f"{key!r} cannot be set in a job file.", f"Use {remedy}.")
        root = self.keys((), root, [*checks, "parties", "params", "steps"])

        written = self.mapping(("params",), root.get("params"), "a mapping of names to values")
        changed = {o.key: o.value(written[o.key]) for o in overrides if o.key in written}
        self._params, self._overridden = written | changed, set(changed)

        fields = self._fields((), root, checks)
        parties = self.parties(("parties",), self._fill(("parties",), root.get("parties"), ids=True))
        what = "a mapping of names to steps, such as {read: {uses: reader}}"
        sections = self.mapping(("steps",), root.get("steps"), what, required=True)
        if too_large := check_size(parties, len(sections)):
            self.faults += [self.document.place(fault, fault.path) for fault in too_large]
            return None
        steps = {name: self._step(name, section) for name, section in sections.items()}
        if not parties or not steps or any(step is None for step in steps.values()):
            return None
        return JobSpec.model_validate({**fields, "parties": parties, "params": written, "steps": steps})

    def _step(self, name: str, section: Any) -> Step | None:
        path = ("steps", name)
        checks: dict[str, Check] = {
            "uses": partial(self.name, noun="a component"),
            "roles": partial(self._names, noun="a role"),
            "inputs": self._inputs,
            "needs": partial(self._names, noun="a step"),
            "need_run": self.boolean,
            "retries": partial(self.integer, least=0, most=100),
            "retry_delay": self.duration,
            "timeout": self.duration,
            "cores": partial(self.integer, least=1, most=100_000),
            "memory": self.size,
        }
        if not (section := self.mapping(path, section, "a step, such as {uses: reader}", required=True)):
            return None
        section = self.keys(path, section, [*checks, "with", "at"])
        fields = self._fields(path, section, checks)
        what = "a mapping of parameters to values"
        fields["with"] = self.mapping((*path, "with"), section.get("with"), what)
        scopes = self.mapping((*path, "at"), section.get("at"), "a mapping of roles or parties to parameters")
        fields["at"] = {}
        for scope, values in scopes.items():
            here = (*path, "at", scope)
            if (filled := str(self._fill(here, scope, ids=True))) in fields["at"]:
                self.fault(here, f"There already are parameters for {filled[:130]!r}.")
            fields["at"][filled] = self.mapping(here, values, what)
        if section.get("uses") is None:
            self.name((*path, "uses"), None, "a component")
        if self.name(path, name, "a step") is None or "uses" not in fields:
            return None
        return Step.model_validate(fields)

    def _fields(self, path: KeyPath, section: dict[str, Any], checks: dict[str, Check]) -> dict[str, Any]:
        filled = {key: self._fill((*path, key), section[key]) for key in checks if key in section}
        return present(**{key: checks[key]((*path, key), value) for key, value in present(**filled).items()})

    def _names(self, path: KeyPath, value: Any, noun: str) -> list[str]:
        return [name for item in self.items(path, value) if (name := self.name(*item, noun))]

    def _inputs(self, path: KeyPath, value: Any) -> dict[str, list[str]]:
        inputs = {}
        for slot, listed in self.mapping(path, value, "a mapping such as {data: read.data}").items():
            items = self.items((*path, slot), listed)
            references = [self.text(*item, "a reference of the form STEP.OUTPUT") for item in items]
            if self.name((*path, slot), slot, "an input") and None not in references:
                inputs[slot] = [reference for reference in references if reference]
        return inputs

    def _param_types(self, path: KeyPath, value: Any) -> dict[str, str]:
        what = f"one of {', '.join(TYPES)}"
        listed = self.mapping(path, value, "a mapping of params to types").items()
        return present(**{key: self.text((*path, key), kind, what, "|".join(TYPES)) for key, kind in listed})

    def _users(self, path: KeyPath, value: Any) -> dict[str, str]:
        users = {}
        for key, given in self.mapping(path, value, "a mapping of party ids to users").items():
            here = (*path, key)
            party, user = self.id(here, self._fill(here, key, ids=True)), self.user(here, given)
            if party and user:
                users[party] = user
        return users

    def _fill(self, path: KeyPath, value: Any, *, ids: bool = False) -> Any:
        if isinstance(value, dict):
            return {key: self._fill((*path, key), item, ids=ids) for key, item in value.items()}
        if isinstance(value, list):
            return [self._fill((*path, n), item, ids=ids) for n, item in enumerate(value)]
        if not isinstance(value, str) or "${" not in value:
            return value
        params = {}
        for key in PLACEHOLDER.findall(value):
            if key not in self._params:
                self.fault(path, *unknown_placeholder(key, self._params))
                continue
            params[key] = self._params[key]
            self._filled_characters += len(json.dumps(params[key]))
            if self._filled_characters > MAX_CHARACTERS:
                self.fault(path, f"The placeholders stand for more than {MAX_CHARACTERS:,} characters.")
                raise refusal(self.faults)
            if ids and key not in self._overridden:
                params[key] = self._as_written(("params", key), params[key])
        return substitute(value, params)

    def _as_written(self, path: KeyPath, value: Any) -> Any:
        if isinstance(value, list):
            return [self.document.as_text(*item) for item in self.items(path, value)]
        return self.document.as_text(path, value)
