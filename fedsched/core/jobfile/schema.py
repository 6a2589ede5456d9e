"""A JSON Schema of job files, for editors. The loader remains the judge of a file."""

from typing import Any

from fedsched.core.names import NAME_PATTERN
from fedsched.core.spec.param_types import TYPES

Schema = dict[str, Any]

_PLACEHOLDER = {"type": "string", "pattern": r"\$\{params\."}
_NAME = {"type": "string", "pattern": f"^{NAME_PATTERN}$"}
_DURATION = {
    "type": ["number", "string"],
    "pattern": r"^[0-9]+(\.[0-9]+)? ?(ms|[smhd])?$",
    "examples": ["90s", "10m", "2h"],
}
_TEXT = {"type": "string", "minLength": 1, "maxLength": 200}


def _key(description: str, schema: Schema) -> Schema:
    return {"description": description, "anyOf": [schema, _PLACEHOLDER]}


def _one_or_more(item: Schema) -> Schema:
    return {"anyOf": [item, {"type": "array", "items": item}]}


def _mapping(description: str, values: Schema | bool = True) -> Schema:
    return {"description": description, "type": "object", "additionalProperties": values}


def _integer(least: int, most: int) -> Schema:
    return {"type": "integer", "minimum": least, "maximum": most}


def job_file_schema() -> Schema:
    step = {
        "uses": _key("The component's name; see `fedsched component list`.", _NAME),
        "roles": _key("Default: those of the job's roles that the component serves.", _one_or_more(_NAME)),
        "inputs": _mapping("For each input, STEP.OUTPUT or several.", _one_or_more({"type": "string"})),
        "with": _mapping("The component's parameters."),
        "at": _mapping("Parameters for one role, party id or ROLE:PARTY.", {"type": "object"}),
        "needs": _key("Steps that must be done first, though no data comes from them.", _one_or_more(_NAME)),
        "need_run": _key("False skips the step, which then hands its input on.", {"type": "boolean"}),
        "retries": _key("How often a failed step is tried again.", _integer(0, 100)),
        "retry_delay": _key("The pause before the first retry. It doubles each time.", _DURATION),
        "timeout": _key("The longest that one attempt may run.", _DURATION),
        "cores": _key("For each of its tasks.", _integer(1, 100_000)),
        "memory": _key("The most that each of its tasks may use, like 2GB.", {"type": ["string", "integer"]}),
    }
    job = {
        "name": _key("What lists show the job as.", _TEXT),
        "experiment": _key("The group that the job is filed under.", _TEXT),
        "parties": _mapping("For each role, its party ids.", _one_or_more({"type": ["string", "integer"]})),
        "params": _mapping("Defaults for ${params.KEY}, which KEY=VALUE replaces at submit."),
        "param_types": _mapping(
            "Types for params. One whose default is null must be given.", {"enum": list(TYPES)}
        ),
        "steps": _mapping(
            "The job's graph, by step name.",
            {"type": "object", "properties": step, "required": ["uses"], "additionalProperties": False},
        ),
        "timeout": _key("The longest that the job may run.", _DURATION),
        "priority": _key("Higher goes first, among one initiator's jobs.", _integer(-1_000_000, 1_000_000)),
        "parallelism": _key("How many of its largest step the job reserves cores for.", _integer(1, 1000)),
        "polled": _key("Ask the members for their reports, instead of being told.", {"type": "boolean"}),
        "users": _mapping(
            "For each party id, the user that its tasks run for.", {"type": ["string", "integer"]}
        ),
    }
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "fedsched job file",
        "type": "object",
        "properties": job,
        "required": ["parties", "steps"],
        "additionalProperties": False,
    }
