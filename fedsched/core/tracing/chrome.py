"""Converts a trace to Chrome's trace-event format, which Perfetto's UI opens, and back without loss."""

from collections.abc import Iterator, Mapping
from typing import Any

from fedsched.core.tracing.model import Span, Trace
from fedsched.core.tracing.profile import profile

Event = dict[str, Any]

_PATH = "critical path"
_MARK = "arrow"
# Past these a span gets a lane of its own, or very many that overlap would take quadratic time.
_LANES_SHARED = 128
_TRACK_ORDER = ("job", "wait", "task", "remote", "command", "handle")


def to_chrome(trace: Trace) -> dict[str, Any]:
    """A process for each party. Times are whole microseconds from the first span, which a double holds exactly."""
    origin = min((span.ts for span in trace.spans), default=trace.ts)
    bounds = [_bounds(span.ts - origin, span.dur) for span in trace.spans]
    parties = list(dict.fromkeys([trace.initiator, *sorted(span.party_id for span in trace.spans)]))
    pids = {party: pid for pid, party in enumerate(parties, 2)}
    lanes = _lanes(trace.spans, bounds)
    tracks = {lane: tid for tid, lane in enumerate(sorted(set(lanes)), len(parties) + 2)}

    events = [*_named("process", f"job {trace.name or trace.job_id}", 1, 1), *_named("thread", _PATH, 1, 1)]
    for party, pid in pids.items():
        events += _named("process", f"party {party}", pid, pid)
    for (party, _, name, number), tid in tracks.items():
        events += _named("thread", f"{name} ({number + 1})" if number else name, pids[party], tid)
    places = [{"pid": pids[lane[0]], "tid": tracks[lane]} for lane in lanes]
    for span, (start, end), place in zip(trace.spans, bounds, places, strict=True):
        args = span.model_dump(exclude={"name", "kind"}, exclude_none=True)
        events.append(
            {
                "ph": "X",
                "name": span.name,
                "cat": span.kind,
                "ts": start,
                "dur": end - start,
                **place,
                "args": args,
            }
        )
    for number, link in enumerate(trace.links, 1):
        for phase, index, at in (("s", link.source, link.sent), ("f", link.target, link.received)):
            # An arrow's end belongs to the slice that is open at its time.
            ts = max(bounds[index][0], min((at - origin) // 1000, bounds[index][1] - 1))
            # Perfetto draws from the end of the slice that began first to the start of the other. A recv or a
            # command begins before its answer is sent, so its end of an arrow gets a slice of its own.
            if (phase == "s") == (link.kind == "request"):
                events.append(
                    {"ph": "X", "name": link.kind, "cat": _MARK, "ts": ts, "dur": 1} | places[index]
                )
            arrow = {"ph": phase, "bp": "e", "id": number, "name": link.kind, "cat": link.kind, "ts": ts}
            events.append(arrow | places[index])
    events += _path_events(trace, origin)
    return {
        "traceEvents": events,
        "displayTimeUnit": "ms",
        "metadata": {"fedsched": trace.model_dump(mode="json", exclude={"spans"})},
    }


def from_chrome(document: Mapping[str, Any]) -> dict[str, Any]:
    """A `Trace` as plain data, less the fields of spans that are null."""
    spans = [
        {**event["args"], "name": event["name"], "kind": event["cat"]}
        for event in document["traceEvents"]
        if event["ph"] == "X" and event["cat"] not in (_PATH, _MARK)
    ]
    return {**document["metadata"]["fedsched"], "spans": spans}


def _bounds(start_ns: int, duration_ns: int) -> tuple[int, int]:
    return start_ns // 1000, max(start_ns // 1000 + 1, (start_ns + duration_ns) // 1000)


def _named(what: str, name: str, pid: int, tid: int) -> list[Event]:
    place = {"ph": "M", "pid": pid, "tid": tid}
    return [
        {**place, "name": f"{what}_name", "args": {"name": name}},
        {**place, "name": f"{what}_sort_index", "args": {"sort_index": tid}},
    ]


def _track(span: Span) -> tuple[str, int, str]:
    kind = span.kind if span.kind in _TRACK_ORDER else "task"
    name = {
        "job": "job",
        "wait": "waits",
        "task": f"tasks as {span.role}",
        "remote": f"{span.step} as {span.role}: {span.worker}",
        "command": f"commands to {span.peer}",
        "handle": f"commands from {span.peer}",
    }[kind]
    return span.party_id, _TRACK_ORDER.index(kind), name


def _lanes(spans: list[Span], bounds: list[tuple[int, int]]) -> list[tuple[str, int, str, int]]:
    """Perfetto drops a slice that partly overlaps another, so a track has as many lanes as it takes.

    A span nests only in its own task's.
    """
    stacks: dict[tuple[str, int, str], list[list[tuple[int, int | None]]]] = {}
    placed = {}
    for span in sorted(spans, key=lambda span: (bounds[span.id][0], -bounds[span.id][1])):
        (start, end), owner = bounds[span.id], span.id if span.kind == "task" else span.task
        lanes = stacks.setdefault(track := _track(span), [])
        shared = lanes[:_LANES_SHARED]
        for stack in shared:
            while stack and stack[-1][0] <= start:
                stack.pop()
        fitting = [
            n for n, stack in enumerate(shared) if stack and stack[-1][0] >= end and stack[-1][1] == owner
        ]
        number = next(iter(fitting or [n for n, stack in enumerate(shared) if not stack]), len(lanes))
        if number == len(lanes):
            lanes.append([])
        lanes[number].append((end, owner))
        placed[span.id] = (*track, number)
    return [placed[span.id] for span in spans]


def _path_events(trace: Trace, origin: int) -> Iterator[Event]:
    for segment in profile(trace).critical_path:
        start, end = (segment.ts - origin) // 1000, (segment.ts + segment.dur - origin) // 1000
        name = f"{segment.category}: party {segment.party_id}" + (f", {segment.step}" if segment.step else "")
        if end > start:
            times = {"ts": start, "dur": end - start, "pid": 1, "tid": 1}
            yield {"ph": "X", "name": name, "cat": _PATH, **times, "args": {"what": segment.what}}
