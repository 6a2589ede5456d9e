"""Maps faults in a job spec back to the files, lines and names that its author wrote."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

from fedsched.core.coordination.reasons import at_parties
from fedsched.core.spec.faults import Fault
from fedsched.core.spec.spec import JobSpec
from fedsched.core.spec.values import key_text
from fedsched.core.terms import Options


@dataclass
class Draft:
    """Holds a job spec that is not yet checked, with the faults found in reading its files.

    With any `faults` the job must be refused: `spec` then serves only to find the other faults.
    """

    spec: JobSpec
    faults: list[Fault] = field(default_factory=list)
    notes: list[Fault] = field(default_factory=list)
    # The party that the files name as the initiator, if they name one.
    initiator: str | None = None
    # What to lower when the job can never fit.
    cores_hint: str = "Lower the steps' `cores` or the job's `parallelism`."
    # Components that the author knows by another name.
    spellings: Mapping[str, str] = field(default_factory=dict)
    # What the submitter allows partners to learn of this party's data. It is never sent.
    options: Options = field(default_factory=Options)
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


def located(draft: Draft, faults: Iterable[Fault]) -> list[Fault]:
    """Places faults in the author's files, sorts them, and merges those that several parties found."""
    alike: dict[object, list[Fault]] = {}
    misspelt = set()
    for fault in faults:
        if fault.code == "capacity":
            fault = fault.model_copy(update={"hint": draft.cores_hint})
        if fault.code == "component":
            # The initiator's faults come first. Partners need not be asked to install its typing mistake.
            if fault.path in misspelt:
                continue
            if fault.meant:
                misspelt.add(fault.path)
            same: object = (fault.code, fault.path, fault.party_id)
        elif fault.detail:
            same = (fault.detail, fault.hint, fault.path)
        else:
            same = (fault.message, fault.path, fault.key)
        alike.setdefault(same, []).append(fault)
    placed = [draft.locate(fault) if fault.path else fault for fault in map(_merged, alike.values())]
    return sorted(placed, key=lambda fault: (fault.file is None, fault.file or "", fault.line or 0))


def _merged(alike: list[Fault]) -> Fault:
    first = alike[0]
    if not first.detail or len(first.path) < 2:
        return first
    everywhere = at_parties(str(fault.party_id) for fault in alike)
    return first.model_copy(update={"message": f"Step {first.path[1]} at {everywhere}: {first.detail}"})
