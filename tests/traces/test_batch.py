"""BatchTraces, on files."""

import io
import json

import pytest

from fedsched import FedschedError
from fedsched.core.tracing.chrome import to_chrome
from fedsched.core.tracing.timings import MS
from fedsched.traces import BatchTraces, Source
from fedsched.traces.loaded import METRICS
from fedsched.traces.one_question import OneQuestion
from tests.support.made_up_traces import task, trace_of

TOTAL = "SELECT sum(dur) AS total FROM spans WHERE kind = 'task'"


@pytest.fixture
def files(tmp_path):
    """Job n has one task, of n milliseconds."""
    for n in (1, 2, 3):
        trace = trace_of(n, task("train", "host", 0, n), job_id=f"job{n}")
        (tmp_path / f"{n}.json").write_text(json.dumps(to_chrome(trace)))
    return sorted(tmp_path.iterdir())


def test_every_kind_of_source_loads_in_order_with_its_metadata(files, tmp_path):
    class Resolver:
        def resolve(self):
            yield Source(files[2], {"site": "north"})

    with files[1].open() as opened:
        given = [
            str(tmp_path / "*.json"),
            opened,
            io.BytesIO(files[0].read_bytes()),
            Resolver(),
            lambda: files[:1],
        ]
        batch = BatchTraces(given)
    with batch:
        assert batch.query_single_result(TOTAL) == [n * MS for n in (1, 2, 3, 2, 1, 3, 1)]
        flat = batch.query_and_flatten("SELECT name FROM spans WHERE kind = 'task' AND dur > 2e6")
    common = {
        "name": "train",
        "job_id": "job3",
        "job_name": "credit",
        "experiment": "default",
        "job_status": "success",
    }
    assert flat.to_pylist() == [{**common, "path": str(files[2]), "site": site} for site in (None, "north")]
    with pytest.raises(FedschedError, match="closed"):
        batch.query(TOTAL)


def test_metrics_and_functions_run_on_each_trace_and_are_observed(files):
    seen = []
    with BatchTraces(files, observer=seen.append) as batch:
        assert [frame["dur"].to_pylist() for frame in batch.metric("critical_path")] == [
            [MS],
            [2 * MS],
            [3 * MS],
        ]
        assert [(each.stage, each.done, each.total) for each in seen] == [
            (stage, done, 3) for stage in ("load", "execute") for done in (1, 2, 3)
        ]
        assert {each.metadata["job_id"] for each in seen[:3]} == {"job1", "job2", "job3"}
        rows = {name: batch.metric(name)[1].to_pylist() for name in METRICS}
        assert rows["blame"] == [
            {"party_id": "host", "step": "train", "category": "computing", "dur": 2 * MS}
        ]
        assert rows["division"][0]["computing"] == rows["task_durations"][0]["dur"] == 2 * MS
        flat = batch.execute_and_flatten(lambda trace: trace.query(TOTAL).to_pandas())
        assert flat.select(["total", "job_id"]).to_pylist()[2] == {"total": 3 * MS, "job_id": "job3"}
        with pytest.raises(FedschedError, match="critical_path"):
            batch.metric("critical")
        with pytest.raises(FedschedError, match="not a single value"):
            batch.query_single_result("FROM spans")


@pytest.mark.parametrize("content", [None, "", "{", "7", "[]", '{"traceEvents": [1]}', '{"format": 2}'])
def test_a_trace_that_does_not_load_raises_or_is_counted(files, tmp_path, content):
    if content is not None:
        (tmp_path / "bad").write_text(content)
    with pytest.raises(FedschedError, match="bad cannot be loaded"):
        BatchTraces([*files, tmp_path / "bad"], on_execute_failure="count")
    with BatchTraces([tmp_path / "bad", *files], on_load_failure="count") as batch:
        stats = batch.stats()
    assert (stats.loaded, stats.load_failures, stats.execute_failures) == (3, 1, 0)


def test_a_trace_that_does_not_answer_raises_or_is_counted(files):
    sql = f"SELECT if(total = 2e6, error('two'), total) AS total FROM ({TOTAL})"
    with BatchTraces(files, on_load_failure="count") as batch, pytest.raises(FedschedError, match="job job2"):
        batch.query(sql)
    with BatchTraces(files, on_execute_failure="count") as batch:
        assert batch.query_single_result(sql) == [MS, None, 3 * MS]
        assert batch.query_and_flatten(sql)["job_id"].to_pylist() == ["job1", "job3"]
        assert [each.metadata["job_id"] for each in batch.stats().failures] == ["job2"] * 2
        assert batch.stats().execute_failures == 2


def test_a_question_asked_while_loading_is_asked_once_and_fails_like_any_other(files):
    asked = []

    def ask(trace):
        asked.append(trace.metadata["job_id"])
        return trace.query(f"SELECT if(total = 2e6, error('two'), total) FROM ({TOTAL})")[0][0].as_py()

    with OneQuestion(ask, files, on_execute_failure="count") as batch:
        assert "job2" in asked
        assert (batch.answers(), sorted(asked)) == ([MS, None, 3 * MS], ["job1", "job2", "job3"])
        assert (batch.stats().load_failures, batch.stats().execute_failures) == (0, 1)
    with OneQuestion(ask, files) as batch, pytest.raises(FedschedError, match="job2 gave no answer"):
        batch.answers()


def test_a_query_may_read_each_table_many_times_and_sees_one_trace(files):
    with BatchTraces(files * 3) as batch:
        twice = (
            "SELECT max(a.dur + b.dur) + (SELECT count(*) FROM links) FROM spans a JOIN spans b USING (id)"
        )
        assert batch.query_single_result(twice) == [2 * MS, 4 * MS, 6 * MS] * 3
        assert batch.query("SHOW TABLES")[0]["name"].to_pylist() == ["links", "spans"]


def test_sql_reaches_nothing_but_the_trace(files, tmp_path):
    with BatchTraces(files[0]) as batch:
        for sql in (
            f"FROM read_text('{files[0]}')",
            f"COPY spans TO '{tmp_path}/out.csv'",
            "SET enable_external_access = true",
            "SELECT 1; CREATE TABLE kept AS FROM spans",
            "",
        ):
            with pytest.raises(FedschedError, match=r"disabled|single SELECT"):
                batch.query(sql)
    assert not (tmp_path / "out.csv").exists()
