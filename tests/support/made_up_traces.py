"""Traces from times in milliseconds. Each party is named after its role."""

from fedsched.core.tracing.assembly import assemble
from fedsched.core.tracing.timings import MS, Timings


def task(step, party, start, end, *spans):
    """A span is its kind, start, end, and the party at the other end of its message."""
    rows = [
        (
            kind,
            kind,
            at * MS,
            None if until is None else (until - at) * MS,
            None,
            [(peer, peer, 0, "m")] * bool(peer),
        )
        for kind, at, until, peer in (*spans, ("phase", start, end, None))
    ]
    place = {"step": step, "version": 0, "role": party, "party_id": party}
    return {**place, "status": "success", "started_ms": start, "ended_ms": end, "spans": rows}


def timings(end, *tasks):
    times = {"now_ns": end * MS, "opened_ms": 0, "ended_ms": end}
    return Timings(final=True, status="success", **times, waits=[], tasks=tasks, exchanges=[])


def about(steps, job_id="job"):
    names = {
        "job_id": job_id,
        "name": "credit",
        "experiment": "default",
        "initiator": "guest",
        "party_id": "guest",
    }
    return {**names, "status": "success", "steps": steps, "missing": []}


def trace_of(end, *tasks, steps=None, job_id="job"):
    parties = {"guest", *(each["party_id"] for each in tasks)}
    timed = {
        party: timings(end, *(each for each in tasks if each["party_id"] == party))
        for party in sorted(parties)
    }
    return assemble(about(steps or {}, job_id), timed, {})
