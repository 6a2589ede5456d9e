"""Encodes commands as paths and bodies, and parses what other parties send."""

import re
from collections.abc import Mapping
from enum import IntEnum
from itertools import islice
from typing import Any, TypeVar

from pydantic import BaseModel, Field, ValidationError

from fedsched.core.errors import FedschedError, Forbidden, Invalid, NotFound
from fedsched.core.protocol.commands import COMMANDS, Command, SpecCommand, TaskCommand
from fedsched.core.status import Text

BATCH_PATH = "/party/batch"
BATCH_COMMANDS_MAX = 256
# A parsed value takes some hundred bytes, and may be written in two. A job's own limit is half of this.
JSON_VALUES_MAX = 400_000
REPLY_VALUES_MAX = 2_000_000  # A reply may hold all of a task's metrics.
_PROBLEMS_READ_MAX = 1000

M = TypeVar("M", bound=BaseModel)
C = TypeVar("C", bound=Command)

_STRING_OR_MARK = re.compile(rb'"(?:[^"\\]++|\\.?)*+"?|[,\[{]', re.DOTALL)
_PLACE = re.compile(r"\{(\w+)\}")
_ROUTES = tuple((re.compile(_PLACE.sub(r"(?P<\1>[^/]+)", kind.route)), kind) for kind in COMMANDS)


class Code(IntEnum):
    """FATE Flow's return codes."""

    DONE = 0
    NOT_EFFECTIVE = 10
    ERROR = 100
    INVALID = 101
    NOT_FOUND = 102
    REFUSED = 103
    UNREACHABLE = 104
    LATER = 106
    VERSION = 107
    FORBIDDEN = 108
    BAD_SIGNATURE = 109


class Reply(BaseModel):
    """The answer to one command."""

    retcode: int = Code.DONE
    retmsg: Text = "success"
    data: Any = None

    @property
    def ok(self) -> bool:
        return self.retcode in (Code.DONE, Code.NOT_EFFECTIVE)


class Request(BaseModel):
    """One command as it travels."""

    path: str = Field(max_length=1000)
    body: dict[str, Any] = {}


class Batch(BaseModel):
    """Several commands in one HTTP request."""

    commands: list[Request] = Field(max_length=BATCH_COMMANDS_MAX, fail_fast=True)


def done(data: BaseModel | list[Any] | dict[str, Any] | None = None, effective: bool = True) -> Reply:
    plain = data.model_dump(mode="json", exclude_defaults=True) if isinstance(data, BaseModel) else data
    if effective:
        return Reply(data=plain)
    return Reply(retcode=Code.NOT_EFFECTIVE, retmsg="nothing was changed", data=plain)


def refusal(error: FedschedError) -> Reply:
    codes = {NotFound: Code.NOT_FOUND, Forbidden: Code.FORBIDDEN, Invalid: Code.INVALID}
    return Reply(retcode=codes.get(type(error), Code.REFUSED), retmsg=str(error))


def encode(command: Command) -> Request:
    body = command.model_dump(mode="json", exclude_none=True)
    if isinstance(command, TaskCommand):
        body["task"] = f"{command.job_id}_{command.step}"
    return Request(path=_PLACE.sub(lambda place: str(body.pop(place[1])), command.route), body=body)


def decode(request: Request) -> Command:
    for pattern, kind in _ROUTES:
        if match := pattern.fullmatch(request.path):
            return assemble(kind, match.groupdict(), request.body)
    raise Invalid(f"There is no command at {request.path!r}.", "The sender may run a newer release.")


def assemble(kind: type[C], places: Mapping[str, str], body: Mapping[str, Any]) -> C:
    """The path says who is meant, and wins over the body."""
    command = parse(kind, {**body, **places})
    if isinstance(command, TaskCommand) and places["task"] != f"{command.job_id}_{command.step}":
        raise Invalid("The task id in the path must be JOB_STEP.")
    if isinstance(command, SpecCommand):
        check_value_count(command.spec.encode(errors="replace"), "The job's spec")
    return command


def check_value_count(json_text: bytes, what: str, most: int = JSON_VALUES_MAX) -> None:
    """Counts without parsing. A value follows a comma or a bracket, and brings at most two strings."""
    if sum(map(json_text.count, (b",", b"[", b"{"))) <= most:
        return
    marks, tokens = 0, _STRING_OR_MARK.finditer(json_text)
    for token in islice(tokens, 3 * most + 1):
        marks += token.end() - token.start() == 1
        if marks > most:
            break
    if marks > most or next(tokens, None):
        raise Invalid(f"{what} has more than {most:,} values.", "Keep bulk data in a table.")


def parse(kind: type[M], data: Any) -> M:
    """Reads what another party sent. The refusal names the field and never repeats its value."""
    if isinstance(data, bytes):
        check_value_count(
            data, f"The {kind.__name__}", REPLY_VALUES_MAX if kind is Reply else JSON_VALUES_MAX
        )
    try:
        return kind.model_validate_json(data) if isinstance(data, bytes) else kind.model_validate(data)
    except ValidationError as error:
        raise Invalid(f"This is not a valid {kind.__name__}: {first_problem(error)}.") from None


def first_problem(error: ValidationError) -> str:
    if error.error_count() > _PROBLEMS_READ_MAX:  # pydantic gives all of them or none.
        return f"{error.error_count():,} of its values are wrong"
    problem = error.errors(include_input=False, include_url=False)[0]
    place = ".".join(str(part) for part in problem["loc"])[:200]
    return f"{place}: {problem['msg']}" if place else problem["msg"]
