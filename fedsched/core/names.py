"""The shapes of names. They are safe in a URL path and as a file name, so neither needs escaping."""

from typing import Annotated

from pydantic import StringConstraints

NAME_PATTERN = r"[A-Za-z0-9_][A-Za-z0-9_-]{0,63}"
ID_PATTERN = r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}"

# A job, step, role, component, input or output. It has no dot, which separates STEP.OUTPUT.
Name = Annotated[str, StringConstraints(pattern=f"^{NAME_PATTERN}$")]

# A party, or a version of a model.
Id = Annotated[str, StringConstraints(pattern=f"^{ID_PATTERN}$")]
