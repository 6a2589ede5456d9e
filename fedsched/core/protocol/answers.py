"""Judges the replies of several parties to a question."""

from dataclasses import dataclass
from enum import Enum, auto

from fedsched.core.errors import FedschedError, Unavailable
from fedsched.core.protocol.encoding import Code, Reply, parse
from fedsched.core.protocol.reports import Findings
from fedsched.core.spec.faults import Fault


class Summary(Enum):
    """How a question fared at all of the parties that were asked."""

    SUCCESS = auto()  # Every party answered it.
    PARTIAL = auto()  # Some did, and the others refused or could not be reached.
    FAILED = auto()  # None did.
    ERROR = auto()  # A party's server raised an error, whatever the others did.


@dataclass(frozen=True)
class Answers:
    """The replies by party. One that cannot be reached replies UNREACHABLE, with the remedy as its data."""

    replies: dict[str, list[Reply]]

    @property
    def summary(self) -> Summary:
        replies = [reply for each in self.replies.values() for reply in each]
        if all(reply.ok for reply in replies):
            return Summary.SUCCESS
        if any(reply.retcode == Code.ERROR for reply in replies):
            return Summary.ERROR
        return Summary.PARTIAL if any(reply.ok for reply in replies) else Summary.FAILED

    def failures(self) -> dict[str, Fault]:
        """For each party that did not answer, why not and what to do about it."""
        if self.summary is Summary.SUCCESS:
            return {}
        first = {party: next((r for r in each if not r.ok), None) for party, each in self.replies.items()}
        return {party: _fault(party, reply) for party, reply in first.items() if reply is not None}

    def require(self, refused: type[FedschedError], context: str = "") -> None:
        """For a caller that needs every answer. Raises `refused`, or `Unavailable` if a later try may help."""
        for party, fault in self.failures().items():
            if self.summary is Summary.ERROR or self.replies[party][0].retcode == Code.UNREACHABLE:
                raise Unavailable(context + fault.message, fault.hint, code="partner")
            raise refused(fault.message)

    def reachable(self) -> "Answers":
        return Answers({p: each for p, each in self.replies.items() if each[0].retcode != Code.UNREACHABLE})

    def findings(self) -> dict[str, Findings]:
        """What each party found in a spec. For one that did not say, that is the fault."""
        found, failures = {}, self.failures()
        for party, (reply,) in self.replies.items():
            findings = parse(Findings, reply.data or {}) if reply.ok else Findings(faults=[failures[party]])
            findings.faults = [fault.model_copy(update={"party_id": party}) for fault in findings.faults]
            if findings.needs_approval and not findings.notes:
                message = f"Party {party} would hold the job for approval; until then it checks little."
                findings.notes.append(Fault(message=message))
            found[party] = findings
        return found


def _fault(party: str, reply: Reply) -> Fault:
    if reply.retcode == Code.ERROR:
        hint = f"Party {party} can find more in its server's log."
        return Fault(message=f"Party {party} could not answer: {reply.retmsg}", hint=hint)
    unreachable = reply.retcode == Code.UNREACHABLE and isinstance(reply.data, str)
    return Fault(message=reply.retmsg, hint=reply.data if unreachable else "")
