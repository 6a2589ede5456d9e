"""Defines the job spec: the one form of a job that every party sees, whatever file it came from.

These models also define the job file. `jobfile/schema.py` derives its checks and its JSON Schema from their
fields, so a new key is one new field. Give it a default: `JobSpec.text` leaves defaults out, which keeps the
digests of jobs that do not use it. For the same reason, never reorder fields or change a default.
"""

import hashlib
import json
from collections.abc import Collection
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, JsonValue

from fedsched.core.names import Id, Name
from fedsched.core.spec.param_types import ParamType
from fedsched.core.spec.parameters import merge, substitute
from fedsched.core.units import DURATION_PATTERN, parse_duration, parse_size


@dataclass(frozen=True)
class InFile:
    """Annotates a type with how job files write it, where the type alone does not say."""

    what: str = ""  # Completes "This must be ...". Whole numbers, booleans and choices need none.
    # `${params.KEY}` is filled in at submit, filled in with numbers as they were written, or left in place.
    placeholders: Literal["filled", "as_written", "kept"] = "filled"
    schema: dict[str, Any] | None = None  # In place of the type's own JSON Schema.
    allowed: bool = True

    __hash__ = object.__hash__  # Unions hash their members.


def name_of(noun: str) -> InFile:
    return InFile(f"{noun}'s name (up to 64 letters, digits, _ and -)")


def id_of(noun: str) -> InFile:
    return InFile(f"{noun}'s id (up to 64 letters, digits, _, . and -)", "as_written", _TEXT_OR_NUMBER)


_TEXT_OR_NUMBER = {"type": ["string", "integer"]}
_NOT_IN_FILE = InFile(allowed=False)

Seconds = Annotated[float, BeforeValidator(parse_duration)]
Duration = Annotated[
    Seconds,
    # Milliseconds are the finest unit, and keep the stored number free of an exponent.
    AfterValidator(lambda seconds: round(seconds, 3)),
    InFile(
        "a duration such as 90, 90s, 10m, 2h or 30d, of at most 100 years",
        schema={"type": ["number", "string"], "pattern": f"^{DURATION_PATTERN}$", "examples": ["90s", "10m"]},
    ),
]
Bytes = Annotated[
    int,
    Field(ge=10**6, le=10**15),
    BeforeValidator(parse_size),
    InFile("a size such as 500MB, 2GB or 1.5GiB, from 1MB to 1000TB", schema=_TEXT_OR_NUMBER),
]
Label = Annotated[str, Field(min_length=1, max_length=200), InFile("text of 1 to 200 characters")]
User = Annotated[
    str, Field(max_length=200), InFile("a user's name of up to 200 characters", schema=_TEXT_OR_NUMBER)
]
PartyId = Annotated[Id, id_of("a party")]
RoleName = Annotated[Name, name_of("a role")]
StepName = Annotated[Name, name_of("a step")]
InputName = Annotated[Name, name_of("an input")]
Reference = Annotated[str, Field(min_length=1, max_length=200), InFile("a reference of the form STEP.OUTPUT")]
Scope = Annotated[str, InFile("a role, a party id or ROLE:PARTY", "as_written")]
Parameters = Annotated[dict[str, JsonValue], InFile("a mapping of parameters to values", "kept")]

# Every step may be named as STEP.model: what it passed to `ctx.save_model`.
MODEL_OUTPUT = "model"

# A parameter of every step, read by the scheduler and never passed to the component.
NEED_RUN = "need_run"
POOLED = "pooled"

SETTINGS_MAX = 200


class _Part(BaseModel):
    """Makes the parts of a spec immutable, and serializes them under the keys that job files use."""

    model_config = ConfigDict(frozen=True, validate_by_name=True, serialize_by_alias=True)


class Step(_Part):
    """Describes one step: its component, inputs, parameters and limits."""

    uses: Annotated[Name, name_of("a component")] = Field(
        description="The component's name; see `fedsched component list`."
    )
    # Empty until the initiator has filled in the default.
    roles: list[RoleName] = Field(
        [], description="Default: those of the job's roles that the component serves."
    )
    inputs: Annotated[dict[InputName, list[Reference]], InFile("a mapping such as {data: read.data}")] = (
        Field({}, description="For each input, STEP.OUTPUT or several.")
    )
    with_: Parameters = Field({}, alias="with", description="The component's parameters.")
    at: Annotated[dict[Scope, Parameters], InFile("a mapping of roles or parties to parameters", "kept")] = (
        Field(
            {},
            description="Parameters for one role, party id or ROLE:PARTY, applied over `with` in that order.",
        )
    )
    needs: list[StepName] = Field(
        [], description="Steps that must be done first, though no data comes from them."
    )
    need_run: bool = Field(True, description="False skips the step, which then hands its input on.")
    retries: int = Field(0, ge=0, le=100, description="How often a failed step is tried again.")
    retry_delay: Duration = Field(1, description="The pause before the first retry. It doubles each time.")
    timeout: Duration | None = Field(None, description="The longest that one attempt may run.")
    cores: int = Field(1, ge=1, le=100_000, description="For each of its tasks.")
    memory: Bytes | None = Field(None, description="The most that each of its tasks may use, like 2GB.")

    def upstream(self) -> list[str]:
        sources = [reference.partition(".")[0] for refs in self.inputs.values() for reference in refs]
        return list(dict.fromkeys(sources + self.needs))


class ModelRef(_Part):
    """Names one version of a trained model."""

    id: str = Field(max_length=4096)
    version: Id


class Setting(_Part):
    """Describes one job of a sweep: its id, the values that set it apart, and the job whose steps it reuses."""

    job_id: Name
    values: dict[str, JsonValue]
    reuse: Id | None = None


class JobSpec(_Part):
    """Describes a job: its parties, its graph of steps and its settings."""

    name: Label = Field("job", description="What lists show the job as.")
    experiment: Label = Field("default", description="The group that the job is filed under.")
    parties: Annotated[
        dict[RoleName, list[PartyId]],
        InFile("a mapping of roles to party ids, such as {guest: [9999], host: [10000]}", "as_written"),
    ] = Field(description="For each role, its party ids.")
    params: Annotated[Parameters, InFile("a mapping of names to values", "kept")] = Field(
        {}, description="Defaults for ${params.KEY}, which KEY=VALUE replaces at submit or rerun."
    )
    param_types: Annotated[dict[str, ParamType], InFile("a mapping of params to types")] = Field(
        {}, description="Types for params. One whose default is null must be given."
    )
    # NAME@VERSION, if the job was made from one of the initiator's pipelines.
    pipeline: Annotated[str | None, _NOT_IN_FILE] = Field(None, max_length=129)
    steps: Annotated[
        dict[StepName, Annotated[Step, InFile("a step, such as {uses: reader}")]],
        InFile("a mapping of names to steps, such as {read: {uses: reader}}", "kept"),
    ] = Field(description="The job's graph, by step name.")
    timeout: Duration = Field(3 * 86400, description="The longest that the job may run.")
    priority: int = Field(
        0, ge=-1_000_000, le=1_000_000, description="Higher goes first, among one initiator's jobs."
    )
    parallelism: int = Field(
        1, ge=1, le=1000, description="How many of its largest step the job reserves cores for."
    )
    users: Annotated[dict[PartyId, User], InFile("a mapping of party ids to users")] = Field(
        {}, description="For each party id, the user that its tasks run for."
    )
    polled: bool = Field(False, description="Ask the members for their reports, instead of being told.")
    # An earlier job, whose unchanged steps are passed over.
    reuse: Annotated[Id | None, _NOT_IN_FILE] = None
    # Set in a prediction: the model whose shares the steps receive as `ctx.model`.
    model: Annotated[ModelRef | None, _NOT_IN_FILE] = None
    # The params that were filled in outside `with` and `at`, at submit. No later run can change them.
    fixed_params: Annotated[list[str], _NOT_IN_FILE] = []
    # For each component that comes from a package, the package's digest. Every member must run that version.
    packages: Annotated[dict[Name, Annotated[str, Field(pattern="^[0-9a-f]{64}$")]], _NOT_IN_FILE] = {}
    # In a sweep: the id of its first job, and in that job the settings of all.
    sweep: Annotated[Id | None, _NOT_IN_FILE] = None
    settings: Annotated[list[Setting], _NOT_IN_FILE] = Field([], max_length=SETTINGS_MAX)
    quorum: Annotated[
        dict[RoleName, Annotated[int, Field(ge=1, le=100)]],
        InFile("a mapping of roles to numbers, such as {site: 3}"),
    ] = Field({}, description="For a role, the fewest parties that the job needs. Default: all.")
    quorum_wait: Duration = Field(60, description="How long the job waits for parties beyond its quorum.")
    # The parties that this run leaves out from the start.
    without: Annotated[list[Id], _NOT_IN_FILE] = []

    def members(self) -> list[str]:
        """Every party once, in the order that all parties agree on."""
        return sorted({party for parties in self.parties.values() for party in parties})

    def short_roles(self, absent: Collection[str]) -> dict[str, int]:
        """The roles that are left with too few parties if these are absent, and how many each needs."""
        short = {}
        for role, parties in self.parties.items():
            asked = [party for party in parties if party not in self.without]
            needed = self.quorum.get(role, max(1, len(asked)))
            if sum(party not in absent for party in asked) < needed:
                short[role] = needed
        return short

    def parameters(self, step: str, role: str, party: str) -> dict[str, Any]:
        """What one task is given, `need_run` included if it was set."""
        definition = self.steps[step]
        values: dict[str, Any] = substitute(definition.with_, self.params)
        for scope in (role, party, f"{role}:{party}"):
            if scope in definition.at:
                values = merge(values, substitute(definition.at[scope], self.params))
        return values

    def text(self) -> str:
        """The form that is stored and sent. Its digest is taken over these very bytes."""
        return json.dumps(self.model_dump(mode="json", exclude_defaults=True), separators=(",", ":"))


def digest_of(spec_text: str) -> str:
    return hashlib.sha256(spec_text.encode()).hexdigest()
