"""The local engine's pool, thread pools and memory limit."""

import gc
import os
import threading
from contextlib import closing, suppress
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pytest

from fedsched import StepError, component, testing
from fedsched.worker.pool.local import LocalPool
from tests.worker.rig import alive, until


@pytest.fixture(scope="module")
def pool():
    with closing(LocalPool(2, lambda span: None)) as pool:
        yield pool


def call(pool, function, *args):
    return pool.get(pool.remote(function, args, {}, 1))[0]


def objects_held(pid="self"):
    held = set()
    for entry in Path(f"/proc/{pid}/fd").iterdir():
        with suppress(OSError):
            if "fedsched-object" in str(entry.readlink()):
                held.add(entry.stat().st_ino)
    return held


def mapped_file(address):
    for line in Path("/proc/self/maps").read_text().splitlines():
        start, stop = (int(edge, 16) for edge in line.split()[0].split("-"))
        if start <= address < stop:
            return line.split(maxsplit=4)[4]  # The inode and the name.


def test_the_task_and_its_workers_read_the_same_memory(pool):
    def files(value):
        column = value["tables"][0]["x"].chunk(0)
        return {mapped_file(value["array"].ctypes.data), mapped_file(column.buffers()[1].address)}

    reference = pool.put({"array": np.ones(100_000), "tables": [pa.table({"x": np.ones(100_000)})]})
    [file] = files(pool.get([reference])[0])
    assert "fedsched-object" in file
    assert call(pool, files, reference) == {file}


@pytest.mark.parametrize(
    "array",
    [
        np.arange(24).reshape(4, 6)[::2, 1:4],
        np.arange(24.0).reshape(4, 6).T,
        np.array(["2024-02-29"], "datetime64[D]"),
        np.array([(1, "é")], [("n", "i2"), ("s", "U3")]),
        np.array(5),
        np.arange(9)[::-2],
    ],
)
def test_any_layout_of_array_comes_back_equal_and_read_only(pool, array):
    [found] = pool.get([pool.put(array)])
    np.testing.assert_array_equal(found, array, strict=True)
    assert not found.flags.writeable


def test_a_slice_is_stored_without_the_rest_of_its_table(pool):
    before, table = objects_held(), pa.table({"x": np.arange(1_000_000)})
    parts = [table[5:9], table["x"][5:9], table["x"].chunk(0)[5:9]]
    reference = pool.put(parts)
    assert objects_held() <= before
    assert pool.get([reference]) == [parts]


def test_an_object_goes_with_its_last_reference_and_view(pool):
    before = objects_held()
    gc.disable()
    try:
        reference = pool.remote(lambda a: a + 1, [pool.put(np.zeros(100_000))], {}, 1)[0]
        [view] = pool.get([reference])
        del reference
        until(lambda: len(objects_held() - before) == 1)
        assert view.sum() == 100_000
        del view
        until(lambda: objects_held() <= before)
    finally:
        gc.enable()
    workers = [
        child for child in psutil.Process().children() if "worker.pool.process" in " ".join(child.cmdline())
    ]
    assert workers
    until(lambda: not any(objects_held(worker.pid) for worker in workers))


def test_calls_run_side_by_side_on_as_many_processes_as_cores(pool, tmp_path):
    def meet():
        (tmp_path / str(os.getpid())).touch()
        until(lambda: len(list(tmp_path.iterdir())) >= 2)
        return os.getpid()

    assert len(set(pool.get([pool.remote(meet, [], {}, 1)[0] for _ in range(6)]))) == 2


def test_what_cannot_be_passed_is_refused(pool):
    with pytest.raises(StepError, match="argument of its own"):
        call(pool, len, [pool.put(1)])
    with pytest.raises(StepError, match="cannot be passed"):
        pool.put(threading.Lock())
    with pytest.raises(TypeError, match="pickle"):
        call(pool, lambda: threading.Lock())


def test_an_exception_that_cannot_be_rebuilt_keeps_its_text(pool):
    class Odd(Exception):
        def __init__(self, row, column):
            super().__init__(f"{row}:{column}")

    def fail():
        raise Odd(1, 2)

    with pytest.raises(RuntimeError, match="Odd: 1:2"):
        call(pool, fail)


def test_the_test_harness_has_a_pool_and_frees_it():
    kept, before = [], objects_held()

    @component("sums")
    def sums(ctx):
        kept.append(ctx.put(np.ones(100_000)))
        ctx.summary({"sums": ctx.map(sum, [1, 2, 3, 4]), "pid": ctx.get(ctx.remote(os.getpid))})

    [result] = testing.run(sums, cores=2).values()
    assert result.summary["sums"] == [3, 7]
    assert not alive([result.summary["pid"]])
    assert objects_held() <= before


TASKS = """
import resource, subprocess, numpy as np

@component("busy")
def busy(ctx):
    ctx.get(ctx.remote(lambda _: print(os.getpid(), os.getppid()) or time.sleep(600), np.ones(100_000)))

@component("many")
def many(ctx):
    resource.setrlimit(resource.RLIMIT_NOFILE, (50, 400))
    small = [ctx.put(np.arange(n)) for n in range(1000)]
    large = [ctx.put(np.ones(40_000)) for _ in range(100)]
    ctx.summary({"sum": ctx.get(ctx.remote(lambda *arrays: sum(a[0] for a in arrays), *large))})
    large += [ctx.put(np.ones(40_000)) for _ in range(400)]

@component("threads")
def threads(ctx):
    import pyarrow, scipy.linalg, threadpoolctl
    counts = {pool["filepath"]: pool["num_threads"] for pool in threadpoolctl.threadpool_info()}
    child = subprocess.check_output("echo $OMP_NUM_THREADS", shell=True)
    ctx.summary({"counts": [pyarrow.cpu_count(), int(child), *counts.values()]})

@component("hog")
def hog(ctx, where: str):
    if where == "task":
        held = np.ones(40_000_000)
    if where == "objects":
        held = [ctx.put(np.ones(1_000_000)) for _ in range(40)]
    if where == "children":
        program = "import time; held = b'x' * 80_000_000; time.sleep(600)"
        held = [subprocess.Popen([sys.executable, "-c", program], start_new_session=True) for _ in range(3)]
    time.sleep(600)

@component("sharer")
def sharer(ctx):
    held = np.ones(8_000_000)
    shared = ctx.get(ctx.put(held))
    for _ in range(4):
        if os.fork() == 0:
            shared.sum()
            time.sleep(1)  # Long enough to be measured.
            os._exit(0)
    for _ in range(4):
        os.wait()
"""


@pytest.fixture
def tasks(rig):
    rig.install("local_pool_cases.py", TASKS)
    return rig


def test_workers_end_with_a_task_that_is_killed(tasks):
    key = tasks.start("busy")
    worker, task = map(int, until(lambda: tasks.log(key).endswith("\n") and tasks.log(key)).split())
    assert objects_held(worker)
    psutil.Process(task).kill()
    assert tasks.outcome(key).error == "it was killed by SIGKILL"
    assert not alive([worker])


def test_only_large_objects_take_descriptors_and_running_out_is_explained(tasks):
    outcome = tasks.run("many")
    assert outcome.summary == {"sum": 100}
    assert "too many large objects" in outcome.error


@pytest.mark.parametrize("cores", [1, 2])
def test_thread_pools_follow_the_cores(tasks, cores):
    counts = tasks.run("threads", cores=cores).summary["counts"]
    assert len(counts) >= 4
    assert set(counts) == {cores}


@pytest.mark.parametrize("where", ["task", "objects", "children"])
def test_a_task_over_its_memory_limit_fails(tasks, where):
    outcome = tasks.run("hog", {"where": where}, memory_bytes=200 * 10**6)
    assert outcome.error == "it used more than its memory limit of 200MB; raise the step's `memory`"
    assert not outcome.lost


def test_shared_memory_counts_once(tasks):
    assert tasks.run("sharer", memory_bytes=220 * 10**6).error is None
