"""Loads a job file, in YAML or JSON, into a job spec."""

import json
from collections.abc import Mapping, Sequence
from functools import partial
from types import MappingProxyType
from typing import Any

from pydantic import ValidationError

from fedsched.core.errors import Invalid, problem_text, suggest
from fedsched.core.jobfile.documents import Document, read_document
from fedsched.core.jobfile.draft import Draft
from fedsched.core.jobfile.reading import Reading
from fedsched.core.jobfile.schema import Shape, keys_of
from fedsched.core.spec.faults import Fault, KeyPath, refusal
from fedsched.core.spec.graph import check_size, unknown_placeholder
from fedsched.core.spec.overrides import NO_PARAMS, Override, apply_overrides, read_overrides
from fedsched.core.spec.parameters import PLACEHOLDER, substitute
from fedsched.core.spec.spec import JobSpec
from fedsched.core.spec.values import MAX_CHARACTERS, key_text

Groups = Mapping[str, Sequence[str]]


def load_job(
    source: str | Mapping[str, Any],
    file: str = "job",
    params: Mapping[str, Any] = NO_PARAMS,
    assignments: Sequence[str] = (),
    groups: Groups = MappingProxyType({}),
) -> Draft:
    """Raises `Invalid` if no spec can be made; otherwise the draft holds the faults of the file's form.

    `params` and `assignments` are those of `apply_overrides`. The graph is left to `check_graph`.
    A role's `@NAME` is replaced by the members that `groups` gives, so a spec never names a group.
    """
    overrides = list(read_overrides(params, assignments))
    reading = _JobReading(read_document(source, file), groups)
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
    """Reads a job file key by key, as the models define it, and fills in its placeholders."""

    def __init__(self, document: Document, groups: Groups) -> None:
        super().__init__(document)
        self._groups = groups
        self._params: dict[str, Any] = {}
        self._overridden: set[str] = set()
        self._filled: set[str] = set()
        self._filled_characters = 0

    def job(self, overrides: list[Override]) -> JobSpec | None:
        what = "a mapping with the keys `parties` and `steps`"
        if not (root := self.mapping((), self.document.value, what, required=True)):
            return None
        if "steps" not in root and ("components" in root or "dsl_version" in root):
            self.fault((), "This is one of FATE's files.", "Submit it with -d DSL.json -c CONF.json.")
            return None
        for key, remedy in (("reuse", "`job submit --reuse JOB`"), ("model", "`model predict`")):
            if key in root:
                self.fault((key,), f"{key!r} cannot be set in a job file.", f"Use {remedy}.")
        keys = keys_of(JobSpec)
        root = self.keys((), root, keys)

        written = self.read(("params",), root.get("params"), keys["params"])
        changed = {o.key: o.value(written[o.key]) for o in overrides if o.key in written}
        self._params, self._overridden = written | changed, set(changed)

        # The steps come last, so that too many are refused before any is read.
        fields = self._fields((), root, {key: shape for key, shape in keys.items() if key != "steps"})
        steps = self.mapping(("steps",), root.get("steps"), keys["steps"].what, required=True)
        if too_large := check_size(fields.get("parties", {}), len(steps)):
            self.faults += [self.document.place(fault, fault.path) for fault in too_large]
            return None
        spec: JobSpec | None = self._model(
            (), JobSpec, fields | self._fields((), root, {"steps": keys["steps"]})
        )
        return spec and spec.model_copy(update={"fixed_params": sorted(self._filled)})

    def read(self, path: KeyPath, value: Any, shape: Shape) -> Any:
        if len(path) == 2 and path[0] == "parties" and shape.kind is list:
            return self._parties(path, value, shape.parts[0])
        if not shape.is_model:
            return super().read(path, value, shape)
        if not (section := self.mapping(path, value, shape.what, required=True)):
            return None
        keys = keys_of(shape.kind)
        return self._model(path, shape.kind, self._fields(path, self.keys(path, section, keys), keys))

    def _parties(self, path: KeyPath, value: Any, shape: Shape) -> list[str] | None:
        """A group adds only those of its members that the role does not have yet."""
        parties: list[Any] = []
        grouped: set[str] = set()
        for here, item in self.items(path, value):
            if not (isinstance(item, str) and item.startswith("@")):
                if (party := self.read(here, item, shape)) not in grouped:
                    parties.append(party)
            elif (name := item[1:]) in self._groups:
                parties += [party for party in self._groups[name] if party not in parties]
                grouped.update(self._groups[name])
            else:
                known = suggest(name[:100], self._groups, "groups") if self._groups else ""
                hint = known or "Make it with `fedsched group add`."
                self.fault(here, f"There is no group {name[:100]!r} here.", hint)
                parties.append(None)
        return None if None in parties else parties

    def _fields(self, path: KeyPath, section: dict[str, Any], keys: dict[str, Shape]) -> dict[str, Any]:
        """A key that is empty or faulty is left out, and so keeps its default."""
        fields = {}
        for key, shape in keys.items():
            here, value = (*path, key), section.get(key)
            if value is not None and shape.in_file.placeholders != "kept":
                value = self._fill(here, value, ids=shape.in_file.placeholders == "as_written")
            if value is not None or shape.required:
                fields[key] = self.read(here, value, shape)
        return {key: value for key, value in fields.items() if value is not None}

    def _model(self, path: KeyPath, model: Any, fields: dict[str, Any]) -> Any:
        try:
            return model.model_validate(fields)
        except ValidationError as error:
            # A missing field has its fault already. The others broke a rule on a whole list or model.
            for problem in error.errors():
                if problem["type"] != "missing":
                    self.fault((*path, *problem["loc"]), f"{problem_text(problem)}.")
            return None

    def _key(self, path: KeyPath, written: str, shape: Shape) -> Any:
        key = self._fill(path, written, ids=True) if shape.in_file.placeholders == "as_written" else written
        return str(key) if type(key) in (int, float) else key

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
            self._filled.add(key)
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
