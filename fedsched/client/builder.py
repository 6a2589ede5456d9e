"""Builds a job file in Python."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from typing import Any

from fedsched.core.errors import Invalid


class Step:
    """A step that has been added. `step["data"]` names its output, for another step's `inputs`."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __getitem__(self, output: str) -> str:
        return f"{self.name}.{output}"

    def __repr__(self) -> str:
        return f"<Step {self.name}>"


class JobBuilder:
    """Takes the keys of a job file, and is accepted wherever one is. The server checks it at submit."""

    def __init__(
        self, name: str, parties: Mapping[str, Sequence[str | int] | str | int], **keys: Any
    ) -> None:
        self._job: dict[str, Any] = {"name": name, "parties": dict(parties), **keys, "steps": {}}

    def param(self, name: str, default: Any) -> str:
        """Declares one of the job's params, and returns the placeholder that stands for its value."""
        self._job["params"] = {**self._job.get("params", {}), name: default}
        return f"${{params.{name}}}"

    def step(
        self,
        name: str,
        uses: str,
        with_: Mapping[str, Any] | None = None,
        *,
        needs: Sequence[Step | str] = (),
        **keys: Any,
    ) -> Step:
        """`with_` holds the component's parameters; `keys` are a step's others, such as `inputs` and `at`."""
        if name in self._job["steps"]:
            raise Invalid(f"The job already has a step {name!r}.", "Give each step a name of its own.")
        earlier = [needs] if isinstance(needs, Step | str) else needs
        given = {
            "with": dict(with_ or {}),
            "needs": [each.name if isinstance(each, Step) else each for each in earlier],
        }
        self._job["steps"][name] = {
            "uses": uses,
            **{key: value for key, value in given.items() if value},
            **keys,
        }
        return Step(name)

    def to_dict(self) -> dict[str, Any]:
        """The job file, as JSON would hold it."""
        return deepcopy(self._job)
