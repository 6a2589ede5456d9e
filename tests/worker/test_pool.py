"""What `ctx.put`, `get`, `remote` and `map` promise on every engine. Each case is a component."""

import pytest

CASES = """
import numpy as np, pyarrow as pa, traceback

class Rejected(ValueError):
    pass

def double(value):
    return value * 2

def fail(kind):
    raise {"own": Rejected, "step": StepError}[kind]("row 7 is wrong")

def raised(ctx, reference):
    try:
        ctx.get(reference)
    except Exception as error:
        return error
    raise AssertionError("nothing was raised")

def objects(ctx):
    array, table = np.arange(200_000.0), pa.table({"id": ["a", "b"], "x": [1, None]}, metadata={"k": "v"})
    reference = ctx.put({"arrays": [array, np.arange(3)], "table": table})
    array[:] = 0
    value = ctx.get(reference)
    assert value["arrays"][0][-1] == 199_999 and not value["arrays"][0].flags.writeable
    assert value["table"].equals(table, check_metadata=True)
    assert ctx.get([ctx.put(None), ctx.put("x")]) == [None, "x"] and ctx.get([]) == []
    assert ctx.get(ctx.remote(lambda v: v["arrays"][0].flags.writeable, reference)) is False

def calls(ctx):
    offset = 10
    first, second = ctx.remote(lambda a, b: (a + offset, double(b)), 1, b=ctx.put(2), num_returns=2)
    total = ctx.remote(lambda a, b: a + b, first, b=second)
    for _ in range(20):
        total = ctx.remote(double, total)
    assert ctx.get([total, first, second]) == [15 << 20, 11, 4]
    assert ctx.get(ctx.remote(os.getpid)) != os.getpid()
    assert raised(ctx, ctx.remote(lambda: (1, 2, 3), num_returns=2)[0])

def maps(ctx):
    table = pa.table({"x": range(10)})
    def scaled(part, by, plus):
        return [x * by + plus for x in part["x"].to_pylist()]
    parts = ctx.map(scaled, table, ctx.put(2), 1, partitions=3)
    assert parts == [[1, 3, 5], [7, 9, 11], [13, 15, 17, 19]]
    assert ctx.map(len, table) == [5, 5]
    assert ctx.map(len, [1, 2], partitions=9) == [1, 1]
    assert ctx.map(len, table.slice(0, 0)) == [0]

def exceptions(ctx):
    error = raised(ctx, ctx.remote(double, ctx.remote(fail, "own")))
    assert isinstance(error, Rejected)
    assert "in fail" in "".join(traceback.format_exception(error))
    assert isinstance(raised(ctx, 7), StepError)

def deaths(ctx):
    error = raised(ctx, ctx.remote(lambda: os.kill(os.getpid(), signal.SIGKILL)))
    assert isinstance(error, StepError) and "died" in str(error)
    assert ctx.get(ctx.remote(double, 4)) == 8

@component("case")
def case(ctx, name: str):
    globals()[name](ctx)

@component("failing")
def failing(ctx):
    ctx.get(ctx.remote(print, "from a worker"))
    ctx.get(ctx.remote(fail, "step"))
"""


@pytest.fixture(scope="module", autouse=True)
def _installed(rig):
    rig.install("pool_cases.py", CASES)


@pytest.mark.parametrize("name", ["objects", "calls", "maps", "exceptions", "deaths"])
def test_the_pool(rig, name):
    key = rig.start("case", {"name": name}, cores=2)
    assert rig.outcome(key).error is None, rig.log(key)


def test_a_remote_step_error_is_the_reason_and_its_traceback_stays_in_the_log(rig):
    key = rig.start("failing")
    outcome = rig.outcome(key)
    assert outcome.error == "row 7 is wrong"
    assert "in fail\n" in rig.log(key)
    assert "from a worker" in rig.log(key)
    assert {"remote:print", "remote:fail"} <= {span.name for span in outcome.spans}
