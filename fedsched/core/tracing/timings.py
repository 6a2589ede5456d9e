"""Defines the timings that one party records of a job, and filters those that it shares or receives."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import Annotated, Literal, NamedTuple

from pydantic import BaseModel, Field

from fedsched.core.names import Id, Name
from fedsched.core.protocol.reports import Count
from fedsched.core.status import Status

MS = 1_000_000
MILLIS_MAX = 2**62 // MS
JOB_SPANS_MAX = 100_000  # Of one party.
WAIT_MARKS_MAX = 200
ATTEMPTS_MAX = 100  # Of one task of a partner.
PHASES = 3

# Bounded, so that no sum of a partner's figures overflows a 64-bit column.
Nanos = Annotated[int, Field(ge=0, lt=2**62)]
Millis = Annotated[int, Field(ge=0, lt=MILLIS_MAX)]
Length = Annotated[int, Field(ge=0, lt=2**58)]
Label = Annotated[str, Field(max_length=300)]


class Timed(NamedTuple):
    """Records a span inside a task. `private` is a component's own span whose name was made at run time."""

    name: Label
    kind: Literal["phase", "span", "private", "remote", "send", "recv"]
    start_ns: Nanos
    duration_ns: Length | None  # None if it has not ended.
    worker: Label | None
    # The role and party at the other end, and the message's number and name. No name: it got nowhere.
    messages: list[tuple[Name, Id, Count, Label]]


class Exchange(NamedTuple):
    """Records one job's commands in one request, as its sender or its receiver saw them."""

    sent: bool
    peer: Id
    key: int  # The same at both ends.
    start_ns: Nanos
    duration_ns: Length
    paths: list[Label]  # Without the job's id.


class Wait(NamedTuple):
    """Records an interval in which a job waited for a party."""

    what: Literal["approval", "cores", "unreachable"]
    party_id: Id
    start_ms: Millis
    end_ms: Millis | None


class TaskTimes(BaseModel):
    """Holds the times and spans of one task."""

    step: Name
    version: Count
    role: Name
    party_id: Id
    status: Status
    started_ms: Millis
    ended_ms: Millis | None
    spans: list[Timed]


class Timings(BaseModel):
    """Holds all that one party recorded of a job, on its own clock."""

    final: bool  # Nothing will be added, unless the job is run again.
    now_ns: Nanos
    status: Status
    opened_ms: Millis
    ended_ms: Millis | None
    waits: list[Wait]
    tasks: list[TaskTimes]
    exchanges: list[Exchange]
    dropped: Count = 0

    def shown(self, me: str, asker: str) -> "Timings":
        """Keeps only this party's own records, under names that cannot hold data or that the asker knows already."""
        tasks = [_shown(task, asker) for task in self.tasks if task.party_id == me]
        waits = [wait for wait in self.waits if wait.party_id == me]
        exchanges = [exchange for exchange in self.exchanges if exchange.peer == asker]
        return self.model_copy(update={"tasks": tasks, "waits": waits, "exchanges": exchanges})

    def confine(self, party: str, asker: str, seats: Mapping[str, Collection[tuple[str, str]]]) -> None:
        """Drops from a partner's timings whatever it cannot have done in a job with these steps and seats."""
        attempts: dict[tuple[str, str], dict[int, TaskTimes]] = defaultdict(dict)
        for task in self.tasks:
            if task.party_id == party and (task.role, party) in seats.get(task.step, ()):
                attempts[task.step, task.role][task.version] = task
        self.tasks = []
        for found in attempts.values():
            versions = sorted(found)
            self.tasks += [found[version] for version in versions[-ATTEMPTS_MAX:]]
            self.dropped += len(versions[:-ATTEMPTS_MAX])
        for task in self.tasks:
            for span in task.spans:
                del span.messages[len(seats[task.step]) :]
                span.messages[:] = [each for each in span.messages if each[:2] in seats[task.step]]
        self.waits = [wait for wait in self.waits if wait.party_id == party][-2 * WAIT_MARKS_MAX :]
        self.exchanges = [exchange for exchange in self.exchanges if exchange.peer == asker]

    def cut_to(self, most: int) -> None:
        """Drops spans and exchanges beyond the limit. Tasks and their phases always stay."""
        for task in self.tasks:
            if len(task.spans) > most:
                kept = task.spans[: max(0, most)]
                kept += [span for span in task.spans[len(kept) :] if span.kind == "phase"][:PHASES]
                self.dropped += len(task.spans) - len(kept)
                task.spans = kept
            most -= len(task.spans)
        for index, exchange in enumerate(self.exchanges):
            if (most := most - len(exchange.paths)) < 0:
                self.dropped += len(self.exchanges) - index
                del self.exchanges[index:]
                break


def _shown(task: TaskTimes, asker: str) -> TaskTimes:
    """A message's name is told to the party at its other end. Others get its rank among the names used between
    those two tasks, on which both agree as long as the receiver read from every queue.
    """
    names: dict[tuple[str, str, str], set[str]] = defaultdict(set)
    for span in task.spans:
        for role, party, _, name in span.messages if span.duration_ns is not None else ():
            if name:
                names[span.kind, role, party].add(name)
    ranks = {
        (*end, name): f"#{rank}/{len(used)}"
        for end, used in names.items()
        for rank, name in enumerate(sorted(used), 1)
    }
    workers: dict[str | None, str] = {}
    spans = []
    for span in task.spans:
        if span.kind == "private":
            spans.append(span._replace(name="span"))
        elif span.kind == "remote":
            spans.append(span._replace(worker=workers.setdefault(span.worker, f"worker {len(workers) + 1}")))
        elif span.kind in ("send", "recv"):
            known = asker if span.duration_ns is not None else None
            messages = [
                (role, party, n, name if party == known else ranks.get((span.kind, role, party, name), ""))
                for role, party, n, name in span.messages
            ]
            name = span.name if any(message[1] == known and message[3] for message in messages) else span.kind
            spans.append(span._replace(name=name, messages=messages))
        else:
            spans.append(span)
    return task.model_copy(update={"spans": spans})


def mark_waits(marks: str, waits: str, now_ms: int) -> str:
    """A job's waits are stored as a mark `WHAT:PARTY,...@TIME` for each change. The last ones stay."""
    if marks.rpartition(" ")[2].partition("@")[0] == waits:
        return marks
    return " ".join([*marks.split()[-WAIT_MARKS_MAX:], f"{waits}@{now_ms}"])


def read_waits(marks: str) -> list[tuple[str, str, int, int | None]]:
    since: dict[str, int] = {}
    found: list[tuple[str, int, int | None]] = []
    for mark in marks.split():
        text, _, at = mark.partition("@")
        waits = text.split(",") if text else []
        found += [(wait, since.pop(wait), int(at)) for wait in list(since) if wait not in waits]
        since = {wait: since.get(wait, int(at)) for wait in waits}
    found += [(wait, start_ms, None) for wait, start_ms in since.items()]
    return [(wait.partition(":")[0], wait.partition(":")[2], start, end) for wait, start, end in found]
