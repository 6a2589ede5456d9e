import os

import psutil
import pyarrow as pa
import pytest

from fedsched.core.tasks import Seat
from fedsched.worker import codec
from fedsched.worker.engine import Metric
from fedsched.worker.mailbox import Mailbox
from fedsched.worker.task.files import read_table, write_table
from tests.worker.rig import until

PAIR = {"guest": ["1"], "host": ["2"]}


@pytest.fixture(scope="module")
def run_code(rig):
    rig.install(
        "code.py",
        """
        @component("code", inputs=["data"], outputs=["same", "new"])
        def code(ctx, text: str):
            exec(text, globals(), {"ctx": ctx})
        """,
    )
    return lambda text, **options: rig.start("code", {"text": text}, **options)


def test_a_task_that_does_nothing_leaves_no_file(rig):
    key = rig.start("noop")
    outcome = rig.outcome(key)
    assert (outcome.error, outcome.lost) == (None, False)
    assert [span.name for span in outcome.spans] == ["get_arguments", "execute", "store_outputs"]
    assert not list(rig.data.root.rglob(f"{key.step}.*"))


def test_an_unchanged_table_is_linked_and_a_new_one_written(rig, run_code, tmp_path):
    write_table(pa.table({"x": [1, 2]}), source := tmp_path / "t")
    text = (
        "t = ctx.table('a/b'); ctx.output('same', t); ctx.output('new', t.slice(1)); ctx.save_model(ctx.user)"
    )
    key = run_code(text, tables={"a/b": source})
    outputs, folder = rig.outcome(key).outputs, rig.data.outputs(key)
    assert (folder / outputs["same"].file).samefile(source)
    assert read_table(folder / outputs["new"].file).to_pydict() == {"x": [2]}
    assert (outputs["new"].rows, outputs["new"].columns) == (1, [{"name": "x", "type": "int64"}])
    assert codec.load(folder / outputs["model"].file) == "ann"


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("int('secret')", "it raised ValueError"),
        ("raise StepError('No rows are left.')", "No rows are left."),
        ("raise StepError('x' * 5000)", "x" * 999 + "…"),
        ("os.kill(os.getpid(), signal.SIGKILL)", "it was killed by SIGKILL"),
        ("os.killpg(0, signal.SIGTERM)", "it was killed by SIGTERM"),
        ("sys.exit(3)", "it exited with status 3"),
        ("os._exit(3)", "it exited with status 3"),
        ("os._exit(0)", "it exited with status 0 before it had finished"),
        ("sys.exit()", None),
    ],
    ids=lambda text: str(text)[:20],
)
def test_an_ending_has_a_safe_reason_and_keeps_log_and_metrics(rig, run_code, text, error):
    key = run_code(f"print('银'); os.system('echo child >&2'); ctx.metric('m', 1); {text}")
    outcome = rig.outcome(key)
    assert (outcome.error, outcome.lost) == (error, False)
    assert [m for _, metrics in rig.reports[key] for m in metrics] + outcome.metrics == [Metric("m", 1)]
    assert rig.log(key).startswith("银\nchild\n")
    assert ("secret" in rig.log(key)) == ("secret" in text)


def test_two_tasks_talk_and_read_messages_are_deleted(rig, run_code):
    ask = "for n in range(300): ctx.send('q', n, 'host'); assert ctx.recv('a', 'host') == {'2': n * n}"
    answer = "for n in range(300): ctx.send('a', ctx.recv('q', 'guest')['1'] ** 2, 'guest')"
    keys = [
        run_code(text, role=role, step="talk", parties=PAIR)
        for role, text in zip(PAIR, (ask, answer), strict=True)
    ]
    assert [rig.outcome(key).error for key in keys] == [None, None]
    assert not [
        path
        for path in rig.data.leftovers("job").rglob("*")
        if "talk" in str(path) and path.is_file() and path.name != "spans"
    ]


def test_recv_gives_what_an_ended_partner_sent_and_then_fails(rig, run_code, tmp_path):
    key = run_code("print('ready')\nwhile True: print(ctx.recv('m', 'host'))", parties=PAIR)
    until(lambda: rig.log(key))
    for _ in range(5000):
        rig.engine.wake(key)
    codec.dump("last", tmp_path / "m")
    Mailbox(rig.data.mailbox(key)).move_in(Seat("host", "2"), "m", 0, tmp_path / "m")
    rig.engine.partners_ended(key, [Seat("host", "2")])
    assert rig.outcome(key).error == "The host at party 2 ended without sending 'm'."
    assert "{'2': 'last'}" in rig.log(key)


def test_progress_is_batched_and_arrives_while_the_task_runs(rig, run_code):
    key = run_code("for n in range(2000): ctx.metric('m', n, n); ctx.progress(n / 1999)\ntime.sleep(600)")
    until(lambda: rig.reports[key] and rig.reports[key][-1][0] == 1 and not rig.outcomes[key].done())
    rig.engine.stop(key)
    last = rig.outcome(key).metrics
    assert [m.iteration for _, batch in [*rig.reports[key], (1, last)] for m in batch] == list(range(2000))
    assert len(rig.reports[key]) < 100


def test_a_checkpoint_outlives_its_task(rig, run_code):
    first = run_code("assert ctx.resume() is None; ctx.checkpoint(7, [1]); os._exit(9)", step="long")
    assert rig.outcome(first).error == "it exited with status 9"
    assert rig.outcome(run_code("assert ctx.resume() == (7, [1])", step="long", resume_at=7)).error is None


def test_tasks_have_their_own_random_numbers(rig, run_code):
    text = "import random, numpy; ctx.summary({'a': random.random(), 'b': numpy.random.rand()})"
    one, other = (rig.outcome(run_code(text)).summary for _ in range(2))
    assert one["a"] != other["a"]
    assert one["b"] != other["b"]


def test_many_tasks_at_once_leak_no_descriptor(rig):
    rig.run("noop")
    before = psutil.Process().num_fds()
    assert {rig.outcome(key).error for key in [rig.start("noop") for _ in range(60)]} == {None}
    until(lambda: psutil.Process().num_fds() <= before + 1)


def test_a_task_inherits_nothing_of_the_server(own_rig, monkeypatch, tmp_path):
    monkeypatch.setenv("FEDSCHED_TOKEN", "secret")
    with (tmp_path / "held").open("w") as held:
        os.set_inheritable(held.fileno(), True)
        rig = own_rig()
    rig.install(
        "look.py",
        """
        import psutil
        @component("look")
        def look(ctx):
            files = [file.path for file in psutil.Process().open_files() if file.fd > 2]
            threads = psutil.Process().parent().num_threads()
            ctx.summary({"token": os.environ.get("FEDSCHED_TOKEN"), "files": files, "threads": threads})
        """,
    )
    assert rig.run("look").summary == {"token": None, "files": [], "threads": 1}


def test_a_message_that_the_server_drops_loses_the_task(rig, run_code, monkeypatch):
    monkeypatch.setattr(rig, "on_send", lambda *_: 1 / 0)
    assert rig.outcome(run_code("ctx.send('m', 1, 'guest'); time.sleep(600)")).lost
