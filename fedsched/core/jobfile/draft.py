"""A job as its author wrote it: the spec, and the way back from the spec to the author's files."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from fedsched.core.jobfile.documents import key_text
from fedsched.core.spec.faults import Fault
from fedsched.core.spec.spec import JobSpec


@dataclass
class Draft:
    """With any `faults` the job must be refused: `spec` then serves only to find the other faults."""

    spec: JobSpec
    faults: list[Fault] = field(default_factory=list)
    notes: list[Fault] = field(default_factory=list)
    # The party that the files name as the initiator, if they name one.
    initiator: str | None = None
    # What to lower when the job can never fit.
    cores_hint: str = "Lower the steps' `cores` or the job's `parallelism`."
    # Components that the author knows by another name.
    spellings: Mapping[str, str] = field(default_factory=dict)
    locator: Callable[[Fault], Fault] | None = None

    def locate(self, fault: Fault) -> Fault:
        """Fills in `file`, `line` and `key` from `path`. A fault that has a file is left as it is."""
        if fault.file is not None:
            return fault
        if self.locator is None:
            return fault.model_copy(update={"key": key_text(fault.path)})
        return self.locator(fault)

    def component_name(self, name: str) -> str:
        return self.spellings.get(name, name)
