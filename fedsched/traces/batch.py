"""Loads and queries many traces in parallel."""

import os
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import Any, Literal, Self, TypeVar

import pyarrow as pa

from fedsched.client import Client, Job, JobFailed
from fedsched.client.connection import Connection
from fedsched.core.errors import FedschedError, Invalid
from fedsched.traces import sources
from fedsched.traces.loaded import LoadedTrace, check_metric
from fedsched.traces.sources import Source
from fedsched.traces.sql import Sql

T = TypeVar("T")
R = TypeVar("R")
Stage = Literal["load", "execute"]
Handling = Literal["raise", "count"]

THREADS_MAX = 8


@dataclass(frozen=True)
class Progress:
    """Tells the observer that one more trace has been loaded or queried, or has failed."""

    stage: Stage
    done: int
    total: int
    metadata: Mapping[str, Any]
    seconds: float


@dataclass(frozen=True)
class Failure:
    """Records a trace that failed to load, or on which a query failed."""

    stage: Stage
    metadata: Mapping[str, Any]
    error: Exception


@dataclass(frozen=True)
class Stats:
    """Counts a batch's traces and failures."""

    loaded: int
    load_failures: int
    execute_failures: int
    failures: tuple[Failure, ...]


class BatchTraces:
    """Loads traces, and runs the same SQL or function on each. Frames are Arrow tables.

    `traces` is any of these, or a list of them: a `Job` or its id; a path or a glob; an open file; a trace as a
    dict or bytes; a `Source`, which adds metadata; a resolver, which is a function, or an object with `resolve()`,
    that returns any of these. `experiment` adds that experiment's jobs. With neither, every job is loaded.

    With `"count"`, a trace that fails to load is left out, and one that fails to answer gives None. Both are in
    `stats()`. The `observer` is called for each trace, one call at a time.
    """

    def __init__(
        self,
        traces: Any = None,
        *,
        experiment: str | None = None,
        client: Client | None = None,
        on_load_failure: Handling = "raise",
        on_execute_failure: Handling = "raise",
        observer: Callable[[Progress], object] | None = None,
    ) -> None:
        self._handling = {"load": on_load_failure, "execute": on_execute_failure}
        if not {*self._handling.values()} <= {"raise", "count"}:
            raise Invalid('`on_load_failure` and `on_execute_failure` are "raise" or "count".')
        self._client, self._observer = client, observer
        self._failures: list[Failure] = []
        self._lock = threading.Lock()
        self._closed = False
        self._sql = Sql()
        self._pool = ThreadPoolExecutor(min(THREADS_MAX, os.cpu_count() or 1), "traces")
        self._owned = ExitStack()
        try:
            given = [] if traces is None else [traces]
            if traces is None or experiment is not None:
                given += sources.all_jobs(self._server(), experiment)
            self._traces = self._load(list(sources.resolve(given, {})))
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __len__(self) -> int:
        return len(self._traces)

    def close(self) -> None:
        self._closed = True
        self._pool.shutdown(wait=False, cancel_futures=True)
        self._sql.interrupt()
        self._pool.shutdown()
        self._sql.close()
        self._owned.close()

    @property
    def metadata(self) -> list[dict[str, Any]]:
        """Of each loaded trace, in the order of every list of results."""
        return [trace.metadata for trace in self._traces]

    def stats(self) -> Stats:
        unloaded = sum(failure.stage == "load" for failure in self._failures)
        return Stats(len(self), unloaded, len(self._failures) - unloaded, tuple(self._failures))

    def query(self, sql: str) -> list[pa.Table | None]:
        """A frame for each trace."""
        return self.execute(lambda trace: trace.query(sql))

    def query_and_flatten(self, sql: str) -> pa.Table:
        """One frame, with the metadata as further columns."""
        return self.execute_and_flatten(lambda trace: trace.query(sql))

    def query_single_result(self, sql: str) -> list[Any]:
        """A value for each trace. The query must give one row of one column."""

        def single(trace: LoadedTrace) -> Any:
            if (table := trace.query(sql)).shape != (1, 1):
                found = f"{table.num_rows} rows and {table.num_columns} columns"
                raise Invalid(f"The query gives {found}, not a single value.", "Use `query` for that.")
            return table[0][0].as_py()

        return self.execute(single)

    def metric(self, name: str) -> list[pa.Table | None]:
        """A named report for each trace, such as `critical_path` or `step_durations`."""
        check_metric(name)
        return self.execute(lambda trace: trace.metric(name))

    def execute(self, function: Callable[[LoadedTrace], T]) -> list[T | None]:
        """What the function returns for each trace. It is called from several threads."""
        if self._closed:
            raise Invalid("These traces have been closed.", "Use them inside their `with` block.")
        attempt = self._attempts("execute", len(self._traces))

        def answer(trace: LoadedTrace) -> T | None:
            what = sources.label(Source(trace.metadata["job_id"]))
            return attempt(lambda: function(trace), what, trace.metadata)  # type: ignore[no-any-return]

        return self._map(answer, self._traces)

    def execute_and_flatten(self, function: Callable[[LoadedTrace], Any]) -> pa.Table:
        """Joins the frames (Arrow, pandas, or a dict of columns) that the function returns, and adds the metadata.

        A frame's own column wins over metadata of the same name.
        """
        frames = self.execute(lambda trace: _as_table(function(trace)))
        found = [
            (frame, about) for frame, about in zip(frames, self.metadata, strict=True) if frame is not None
        ]
        if not found:
            return pa.table({})
        try:
            table = pa.concat_tables([frame for frame, _ in found], promote_options="permissive")
            owners = pa.array(
                [n for n, (frame, _) in enumerate(found) for _ in range(len(frame))], pa.int64()
            )
            for key in dict.fromkeys(key for _, about in found for key in about):
                if key not in table.column_names:
                    table = table.append_column(
                        key, pa.array([about.get(key) for _, about in found]).take(owners)
                    )
        except pa.ArrowException as error:
            raise Invalid(f"The traces' frames and metadata do not fit into one table: {error}") from None
        return table

    def _server(self) -> Client:
        if self._client is None:
            self._client = self._owned.enter_context(Client())
        return self._client

    def _connection(self, source: Source) -> Connection | None:
        if isinstance(source.trace, Job):
            return source.trace._connection
        return self._server()._connection if isinstance(source.trace, str) else None

    def _load(self, wanted: list[Source]) -> list[LoadedTrace]:
        attempt = self._attempts("load", len(wanted))
        groups = []
        for connection, run in groupby(wanted, self._connection):
            alike, size = list(run), sources.JOBS_AT_ONCE if connection else 1
            groups += [(connection, alike[start : start + size]) for start in range(0, len(alike), size)]

        def opened(document: Any, source: Source) -> LoadedTrace:
            if isinstance(document, FedschedError):
                raise document
            self._on_loaded(trace := LoadedTrace(document, source.metadata, self._sql))
            return trace

        def load(group: tuple[Connection | None, list[Source]]) -> list[LoadedTrace | None]:
            (connection, some), began_s = group, time.monotonic()
            documents = sources.fetch(connection, some) if connection else map(sources.read, some)
            return [
                attempt(partial(opened, document, source), sources.label(source), source.metadata, began_s)
                for document, source in zip(documents, some, strict=True)
            ]

        return [trace for some in self._map(load, groups) for trace in some if trace is not None]

    def _on_loaded(self, trace: LoadedTrace) -> None:
        """Runs in the thread that loaded it."""

    def _map(self, function: Callable[[T], R], items: Iterable[T]) -> list[R]:
        try:
            return list(self._pool.map(function, items))
        except KeyboardInterrupt:
            self._sql.interrupt()
            raise

    def _attempts(self, stage: Stage, total: int) -> Callable[..., Any]:
        """Gives the function through which each trace's part of one stage runs."""
        done = 0

        def attempt(
            act: Callable[[], Any], what: str, metadata: Mapping[str, Any], began_s: float = 0
        ) -> Any:
            nonlocal done
            began_s, result = began_s or time.monotonic(), None
            try:
                result = act()
            except Exception as error:
                named = _with_context(error, what, stage)
                if self._handling[stage] == "raise":
                    raise named from error.__cause__
                self._failures.append(Failure(stage, metadata, named))
            if self._observer is not None:
                with self._lock:
                    done += 1
                    known = result.metadata if isinstance(result, LoadedTrace) else metadata
                    self._observer(Progress(stage, done, total, known, time.monotonic() - began_s))
            return result

        return attempt


def _with_context(error: Exception, what: str, stage: Stage) -> Exception:
    """The same kind of error, saying which trace it is about."""
    context = f"{what} {'cannot be loaded' if stage == 'load' else 'gave no answer'}."
    if not isinstance(error, FedschedError) or isinstance(error, JobFailed):
        error.add_note(context)
        return error
    return type(error)(f"{context} {error.message}", error.hint, code=error.code)


def _as_table(frame: Any) -> pa.Table | None:
    return (
        frame if frame is None or isinstance(frame, pa.Table) else pa.table(frame).replace_schema_metadata()
    )
