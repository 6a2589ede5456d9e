"""The job spec: the one form of a job that every party sees, whatever file it came from."""

import hashlib
import json
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, JsonValue

from fedsched.core.names import Id, Name
from fedsched.core.sizes import SIZE_BYTES_MAX, SIZE_BYTES_MIN
from fedsched.core.spec.param_types import ParamType
from fedsched.core.spec.parameters import merge, substitute
from fedsched.core.units import parse_duration

Seconds = Annotated[float, BeforeValidator(parse_duration)]
Parameters = dict[str, JsonValue]

# Every step may be named as STEP.model: what it passed to `ctx.save_model`.
MODEL_OUTPUT = "model"

# A parameter of every step, read by the scheduler and never passed to the component.
NEED_RUN = "need_run"


class _Part(BaseModel):
    model_config = ConfigDict(frozen=True, validate_by_name=True, serialize_by_alias=True)


class Step(_Part):
    uses: Name
    # Empty until the initiator has filled in those of the job's roles that the component serves.
    roles: list[Name] = []
    # Input name to STEP.OUTPUT references.
    inputs: dict[Name, list[str]] = {}
    with_: Parameters = Field(default={}, alias="with")
    # Keyed by role, party id or ROLE:PARTY, and applied over `with` in that order.
    at: dict[str, Parameters] = {}
    needs: list[Name] = []
    need_run: bool = True
    retries: int = Field(default=0, ge=0, le=100)
    retry_delay: Seconds = 1
    timeout: Seconds | None = None
    cores: int = Field(default=1, ge=1, le=100_000)
    memory: int | None = Field(default=None, ge=SIZE_BYTES_MIN, le=SIZE_BYTES_MAX)  # Bytes, for each task.

    def upstream(self) -> list[str]:
        sources = [reference.partition(".")[0] for refs in self.inputs.values() for reference in refs]
        return list(dict.fromkeys(sources + self.needs))


class ModelRef(_Part):
    id: str = Field(max_length=4096)
    version: Id


class JobSpec(_Part):
    name: str = Field(default="job", min_length=1, max_length=200)
    experiment: str = Field(default="default", min_length=1, max_length=200)
    parties: dict[Name, list[Id]]
    # The values that `${params.KEY}` stands for in steps' parameters. A rerun may change them.
    params: Parameters = {}
    param_types: dict[str, ParamType] = {}
    # NAME@VERSION, if the job was made from one of the initiator's pipelines.
    pipeline: str | None = Field(default=None, max_length=129)
    steps: dict[Name, Step]
    timeout: Seconds = 3 * 86400
    priority: int = Field(default=0, ge=-1_000_000, le=1_000_000)
    # How many of its largest step the job reserves cores for.
    parallelism: int = Field(default=1, ge=1, le=1000)
    # Party id to the user that its tasks run for, as that party knows them.
    users: dict[Id, Annotated[str, Field(max_length=200)]] = {}
    # Whether the initiator asks every member for its reports, instead of being told.
    polled: bool = False
    # An earlier job, whose unchanged steps are passed over.
    reuse: Id | None = None
    # Set in a prediction: the model whose shares the steps receive as `ctx.model`.
    model: ModelRef | None = None

    def members(self) -> list[str]:
        """Every party once, in the order that all parties agree on."""
        return sorted({party for parties in self.parties.values() for party in parties})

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
