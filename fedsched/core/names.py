"""Defines valid names and ids. They are safe in a URL path and as a file name, so neither needs escaping."""

import hashlib
from typing import Annotated

from pydantic import StringConstraints

NAME_PATTERN = r"[A-Za-z0-9_][A-Za-z0-9_-]{0,63}"
ID_PATTERN = r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}"

# A job, step, role, component, input or output. It has no dot, which separates STEP.OUTPUT.
Name = Annotated[str, StringConstraints(pattern=f"^{NAME_PATTERN}$")]

# A party, or a version of a model.
Id = Annotated[str, StringConstraints(pattern=f"^{ID_PATTERN}$")]

_CHECKSUM_LETTERS = "abcdefghjkmnpqrstvwxyz23456789"
_CHECKSUM_LENGTH = 4


def job_id_for(initiator: str, unique: str) -> str:
    """A job's id ends in a checksum of its initiator, so that no other party can probe for it with a `create`."""
    digest = hashlib.sha256(f"{initiator} {unique}".encode()).digest()
    return unique + "".join(
        _CHECKSUM_LETTERS[byte % len(_CHECKSUM_LETTERS)] for byte in digest[:_CHECKSUM_LENGTH]
    )


def is_job_of(initiator: str, job_id: str) -> bool:
    return job_id == job_id_for(initiator, job_id[:-_CHECKSUM_LENGTH])
