import contextlib
import io
import json
import math
import pickle
import random
import tracemalloc

import gmpy2
import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedsched.worker import codec


def dumps(value):
    file = io.BytesIO()
    codec.dump(value, file)
    return file.getvalue()


integers = st.integers() | st.integers(-(2**300), 2**300)
leaves = st.none() | st.booleans() | integers | st.floats() | st.text() | st.binary()
values = st.recursive(
    leaves | st.lists(integers) | st.lists(st.binary()),
    lambda inner: st.lists(inner) | st.dictionaries(st.text() | integers, inner),
    max_leaves=12,
)


@settings(derandomize=True, deadline=None, database=None)
@given(values)
def test_values_come_back_with_their_types(value):
    assert repr(codec.loads(dumps(value))) == repr(value)


def test_tuples_become_lists_and_mpz_becomes_int():
    huge = 7**20_000
    back = codec.loads(dumps((gmpy2.mpz(huge), (gmpy2.mpz(1), -huge), {np.int64(1): -math.inf})))
    assert back == [huge, [1, -huge], {1: -math.inf}]
    assert type(back[0]) is type(back[1][0]) is int


@pytest.mark.parametrize(
    "array",
    [
        np.arange(6.0).reshape(2, 3).T,
        np.zeros((0, 3), ">i2"),
        np.array(["a", "银行"]),
        np.array(["2020-01-01"], "M8[D]"),
        np.array(True),
        np.float32(1.5),
        np.float64(2.5),
    ],
)
def test_numpy_values_keep_type_dtype_and_shape(array):
    back = codec.loads(dumps([b"x", array]))[1]
    assert (type(back), back.dtype, back.shape) == (type(array), array.dtype, array.shape)
    assert np.array_equal(back, array)


def test_large_buffers_are_never_copied_and_outlive_their_file(tmp_path):
    array = np.arange(2_000_000)
    table = pa.table({"x": array}, metadata={"id": "x"})
    tracemalloc.start()
    codec.dump({"array": array, "table": table}, tmp_path / "v")
    before = pa.total_allocated_bytes()
    back = codec.load(tmp_path / "v")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak + pa.total_allocated_bytes() - before < array.nbytes / 10
    back["array"][0] = 5
    assert codec.load(tmp_path / "v")["array"][0] == 0
    (tmp_path / "v").unlink()
    assert back["table"].equals(table, check_metadata=True)


def test_a_list_of_ciphertexts_costs_little_more_than_its_bits():
    assert len(dumps([2**4095 + n for n in range(1000)])) < 1000 * 525


@pytest.mark.parametrize(
    "value", [{1.5: 1}, {"secret"}, np.array([{}, "secret"]), np.ma.array([1]), object()]
)
def test_other_types_are_refused_without_showing_the_value(value):
    with pytest.raises(codec.CodecError, match="cannot be sent") as refusal:
        dumps(value)
    assert "secret" not in str(refusal.value)


def test_stored_models_stay_readable():
    outline = b'{"dict":[["w"],[{"array":["<i2",[2]]}]]}'
    stored = b"\x89FEDVAL\x01".ljust(64, b"\0") + b"\1\0\2\0" + outline + len(outline).to_bytes(8, "little")
    assert codec.loads(stored)["w"].tolist() == [1, 2]
    with pytest.raises(codec.CodecError, match="format 2"):
        codec.loads(stored.replace(b"VAL\x01", b"VAL\x02"))


@pytest.mark.parametrize(
    "outline",
    [
        *map(json.dumps, [{"array": ["|O8", [1]]}, {"array": ["<f8", [10**12]]}, {"array": ["", [1]]}]),
        *map(json.dumps, [{"ints": 10**12}, {"bytes": -1}, [{"bytes": 60}] * 9, {"table": 64}, {}, {"x": 1}]),
        pytest.param("[" * 100_000, id="deep"),
    ],
)
def test_a_false_outline_is_refused(outline):
    with pytest.raises(codec.CodecError):
        codec.loads(b"\x89FEDVAL\x01" + bytes(120) + outline.encode() + len(outline).to_bytes(8, "little"))


def test_damage_gives_a_value_or_a_clean_error():
    whole = dumps({"t": pa.table({"s": ["a", "bc"]}), "a": np.arange(3), "n": [2**70, 1]})
    for data in (pickle.dumps([1] * 20), *(whole[:size] for size in range(len(whole)))):
        with pytest.raises(codec.CodecError):
            codec.loads(data)
    chance = random.Random(1)
    for _ in range(3000):
        damaged = bytearray(whole)
        damaged[chance.randrange(len(whole))] = chance.randrange(256)
        with contextlib.suppress(codec.CodecError):
            assert isinstance(codec.loads(damaged), dict)
