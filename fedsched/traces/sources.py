"""Resolves jobs, paths, globs and files to traces, and fetches their JSON."""

import glob
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic_core import from_json

from fedsched.client import Client, Job
from fedsched.client.connection import TRANSFER_SECONDS, Connection
from fedsched.client.files import name_of, reading
from fedsched.core.errors import FedschedError, Invalid, NotFound
from fedsched.core.names import NAME_PATTERN

JOBS_AT_ONCE = 50
_PAGE_JOBS = 10_000


@dataclass(frozen=True)
class Source:
    """Attaches metadata to anything that `BatchTraces` takes."""

    trace: Any
    metadata: Mapping[str, Any] = field(default_factory=dict)


def resolve(given: Any, metadata: Mapping[str, Any]) -> Iterator[Source]:
    """Sources of one trace each: a job, a job's id, a `Path`, an open file, or a trace's JSON."""
    if isinstance(given, Source):
        yield from resolve(given.trace, {**metadata, **given.metadata})
    elif isinstance(given, str) and re.fullmatch(NAME_PATTERN, given) and not Path(given).is_file():
        yield Source(given, metadata)
    elif isinstance(given, str | os.PathLike):
        name = os.path.expanduser(given)  # noqa: PTH111
        matches = [] if os.path.exists(name) else sorted(glob.glob(name, recursive=True))  # noqa: PTH110, PTH207
        yield from (Source(Path(path), {"path": path, **metadata}) for path in matches or [name])
    elif isinstance(given, Job | Mapping | bytes):
        yield Source(given, metadata)
    elif hasattr(given, "read"):
        path = getattr(given, "name", None)
        yield Source(given, {"path": path, **metadata} if isinstance(path, str) else metadata)
    elif hasattr(given, "resolve") or callable(given):
        yield from resolve(getattr(given, "resolve", given)(), metadata)
    elif isinstance(given, Iterable):
        for each in given:
            yield from resolve(each, metadata)
    else:
        raise Invalid(
            f"A value of type {type(given).__name__} names no trace.",
            "Give jobs, their ids, paths, globs, open files, or a function that returns some.",
        )


def all_jobs(client: Client, experiment: str | None) -> list[Job]:
    jobs: list[Job] = []
    while True:
        page = client.jobs(
            experiment=experiment, cursor=jobs[-1].job_id if jobs else None, max_size=_PAGE_JOBS
        )
        jobs += page
        if len(page) < _PAGE_JOBS:
            return jobs


def label(source: Source) -> str:
    """Names a trace at the start of an error message."""
    if isinstance(trace := source.trace, Job | str):
        return f"The trace of job {trace if isinstance(trace, str) else trace.job_id}"
    return name_of(trace)


def fetch(connection: Connection, sources: Sequence[Source]) -> list[Any]:
    """For each job, its trace or the error."""
    ids = [each.trace if isinstance(each.trace, str) else each.trace.job_id for each in sources]
    try:
        found = connection.call("POST", "/traces", {"jobs": ids}, read_seconds=TRANSFER_SECONDS)
    except FedschedError as error:
        return [error] * len(sources)
    return [NotFound(each["error"], each["hint"]) if "error" in each else each for each in found]


def read(source: Source) -> Any:
    """A trace that no server is asked for, or the error."""
    if isinstance(trace := source.trace, Mapping):
        return trace
    try:
        if isinstance(trace, bytes):
            return from_json(trace)
        with reading(trace) as stream:
            return from_json(stream.read())
    except FedschedError as error:
        return error
    except OSError as error:
        return Invalid(f"It cannot be read: {error}.")
    except ValueError as error:
        return Invalid(f"It is not JSON: {error}.", "Make a trace with `fedsched trace export`.")
