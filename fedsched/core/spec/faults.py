"""Describes the mistakes in a job, and turns them into one error."""

from collections.abc import Sequence

from pydantic import BaseModel, ConfigDict

from fedsched.core.errors import Invalid

KeyPath = tuple[str | int, ...]


class Fault(BaseModel):
    """Describes one mistake in a job, or one warning.

    `path` leads into the job spec. Only the initiator can turn it into `file`, `line` and `key`.
    """

    model_config = ConfigDict(frozen=True)

    message: str
    hint: str = ""
    code: str = ""
    party_id: str | None = None
    path: KeyPath = ()
    file: str | None = None
    line: int | None = None
    key: str | None = None
    # The message without its step and party, by which the same fault at several parties is told once.
    detail: str | None = None
    # The known name that a misspelt one probably stands for.
    meant: str | None = None

    def __str__(self) -> str:
        place = ":".join(str(part) for part in (self.file, self.line) if part)
        return ": ".join(part for part in (place, self.key, f"{self.message} {self.hint}".strip()) if part)


def refusal(faults: Sequence[Fault]) -> Invalid:
    """One error that lists every fault."""
    if len(faults) == 1:
        message = f"The job was refused: {faults[0]}"
    else:
        message = f"The job was refused for {len(faults)} faults:" + "".join(f"\n- {f}" for f in faults)
    return Invalid(message, code="job_refused", faults=[fault.model_dump(mode="json") for fault in faults])
