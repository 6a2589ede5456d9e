"""Converts a DSL and a conf into a job file, leaving out what is at its default."""

import io
import re
from collections.abc import Mapping
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq

from fedsched.core.errors import Invalid
from fedsched.core.spec.catalog import ComponentInfo
from fedsched.core.spec.faults import refusal
from fedsched.core.spec.graph import check_graph
from fedsched.core.spec.parameters import split_common
from fedsched.core.spec.spec import NEED_RUN, JobSpec, Step
from fedsched.fate.prediction import read_prediction
from fedsched.fate.training import Source, translate

_ONE_LINE_CHARACTERS = 90


def job_file(
    dsl: Source,
    conf: Source,
    components: Mapping[str, ComponentInfo],
    dsl_file: str = "dsl",
    conf_file: str = "conf",
) -> tuple[dict[str, Any], list[str]]:
    """The file's content, and the notes. Raises `Invalid` for all that can be found without the parties."""
    if read_prediction(conf, conf_file) is not None:
        hint = "Submit it as it is with `fedsched job submit -c`, or use `fedsched model predict`."
        raise Invalid(f"{conf_file} is a predict conf, and a prediction has no job file.", hint)
    draft = translate(dsl, conf, dsl_file, conf_file)
    spec, notes = draft.spec, [str(note) for note in draft.notes]
    if faults := draft.faults or [draft.locate(fault) for fault in check_graph(spec)]:
        raise refusal(faults)
    if spec.reuse:
        notes.append(f"A job file cannot inherit from another job. Submit it with --reuse {spec.reuse}.")
    settings = spec.model_dump(mode="json", exclude_defaults=True, exclude={"parties", "steps", "reuse"})
    return {
        "parties": {
            role: [party_value(party) for party in parties] for role, parties in spec.parties.items()
        },
        **_whole(settings),
        "steps": {name: _step(spec, step, components.get(step.uses)) for name, step in spec.steps.items()},
    }, notes


def party_value(party: str) -> int | str:
    """A party's id as FATE's files have it: a number, if that loses nothing."""
    return int(party) if re.fullmatch(r"0|[1-9][0-9]{0,14}", party) else party


def _whole(settings: dict[str, Any]) -> dict[str, Any]:
    return {k: int(v) if isinstance(v, float) and v.is_integer() else v for k, v in settings.items()}


def _step(spec: JobSpec, step: Step, info: ComponentInfo | None) -> dict[str, Any]:
    defaults = {p.name: p.default for p in info.parameters if not p.required} if info else {}
    defaults[NEED_RUN] = True
    at = {scope: _beyond(values, defaults | step.with_) for scope, values in step.at.items()}
    parts = {
        "uses": step.uses,
        "inputs": {slot: refs[0] if len(refs) == 1 else refs for slot, refs in step.inputs.items()},
        "with": _beyond(step.with_, defaults),
        "at": _by_role(spec, {scope: values for scope, values in at.items() if values}),
    }
    rest = step.model_dump(mode="json", exclude_defaults=True, exclude={"uses", "inputs", "with_", "at"})
    return {key: value for key, value in parts.items() if value} | _whole(rest)


def _beyond(values: Mapping[str, Any], defaults: Mapping[str, Any]) -> dict[str, Any]:
    def is_default(key: str, value: Any) -> bool:
        default = defaults.get(key, ...)
        same = value == (list(default) if isinstance(default, tuple) else default)
        return bool(same) and isinstance(value, bool) == isinstance(default, bool)

    return {key: value for key, value in values.items() if not is_default(key, value)}


def _by_role(spec: JobSpec, by_seat: dict[str, dict[str, Any]]) -> dict[str, Any]:
    """What all of a role's parties have alike is said once, for the role."""
    scopes: dict[str, Any] = {}
    for role, parties in spec.parties.items():
        seats = {f"{role}:{party}": by_seat.get(f"{role}:{party}", {}) for party in parties}
        scopes[role], rest = split_common(seats)
        scopes |= rest
    return {scope: values for scope, values in scopes.items() if values}


def as_yaml(job: Mapping[str, Any]) -> str:
    styled = _styled(job)
    for block in (styled, styled["steps"]):
        block.fa.set_block_style()
    for step in styled["steps"].values():
        step.fa.set_block_style()
    yaml, text = YAML(), io.StringIO()
    yaml.width = 2**16
    yaml.representer.add_representer(
        type(None), lambda out, _: out.represent_scalar("tag:yaml.org,2002:null", "null")
    )
    yaml.dump(styled, text)
    return text.getvalue()


def _styled(value: Any) -> Any:
    """Short groups stand on one line."""
    styled: Any
    if isinstance(value, Mapping):
        styled = CommentedMap((key, _styled(item)) for key, item in value.items())
    elif isinstance(value, list):
        styled = CommentedSeq(map(_styled, value))
    else:
        return value
    if len(repr(value)) <= _ONE_LINE_CHARACTERS:
        styled.fa.set_flow_style()
    return styled
