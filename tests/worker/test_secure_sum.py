import math

import numpy as np
import pytest

from fedsched import StepError, component, testing

PARTIES = {"lead": ["a"], "site": ["a", "b", "c"], "other": ["d"]}


def summed(arrays, parties=PARTIES, over="site", times=1, bits=None):
    @component("add")
    def add(ctx):
        own = arrays.get(ctx.party_id)
        sums = [ctx.secure_sum("x", own, over=over, to="lead", bits=bits) for _ in range(times)]
        ctx.save_model([None if total is None else total.tolist() for total in sums])

    seen = []
    results = testing.run(add, parties, on_message=lambda *message: seen.append(message))
    return {seat: result.model for seat, result in results.items()}, seen


def test_only_the_receiver_gets_the_sum_and_it_is_exact_for_tiny_and_huge_values():
    random = np.random.default_rng(0)
    scales = 10.0 ** random.integers(-18, 32, (3, 1500))
    arrays = {party: random.normal(size=scales.shape) * scales for party in "abc"}
    sums, seen = summed(arrays)
    [total] = sums.pop(("lead", "a"))
    exact = [math.fsum(three) for three in zip(*(own.ravel() for own in arrays.values()), strict=True)]
    np.testing.assert_allclose(total, np.reshape(exact, scales.shape), rtol=1e-14)
    assert list(sums.values()) == [[None]] * 4
    assert all("lead" in (sender.role, receiver.role) for sender, receiver, *_ in seen)


def test_a_small_part_survives_large_ones_that_cancel():
    assert summed({"a": 1e30, "b": -1e-20, "c": -1e30})[0]["lead", "a"] == [-1e-20]


def test_whole_numbers_of_any_size_add_up_exactly():
    arrays = {"a": [3**500, -5], "b": [1, -(3**500)], "c": [0, 2]}
    assert summed(arrays, bits=800)[0]["lead", "a"] == [[3**500 + 1, -(3**500) - 3]]
    with pytest.raises(StepError, match="fits in 700 bits"):
        summed(arrays, bits=700)


def test_a_receiver_may_contribute_and_a_listed_role_may_be_empty():
    parties = {"lead": ["a", "b"], "site": ["c"]}
    sums, _ = summed({"a": [1], "b": [2], "c": [4]}, parties, over=["lead", "site", "host"])
    assert sums["lead", "a"] == sums["lead", "b"] == [[7]]


def test_no_mask_is_used_twice_in_a_step_or_in_its_next_version():
    zeros = dict.fromkeys("abc", np.zeros(5000))
    sent = [value for _ in range(2) for _, _, name, value in summed(zeros, times=2)[1] if name == "x"]
    numbers = {limbs.tobytes() for masked in sent for limbs in masked.T}
    assert len(numbers) == 2 * 2 * 3 * 5000
    assert np.mean(sent) / 2**32 == pytest.approx(0.5, abs=0.01)


@pytest.mark.parametrize(
    ("odd", "reason"),
    [([1, 2], r"\(2,\) from party c"), ([np.nan], "finite"), ([1e40], "finite"), (None, "finite")],
)
def test_a_bad_array_is_explained(odd, reason):
    with pytest.raises(StepError, match=reason):
        summed({"a": [1], "b": [1], "c": odd})


def test_a_receive_that_times_out_names_who_is_late_and_loses_nothing():
    @component("wait")
    def wait(ctx):
        if ctx.role == "lead":
            ctx.recv("sent", ("site", "a"))
            with pytest.raises(TimeoutError, match=r"within 0\.05 s from the site at party b\.$"):
                ctx.recv("x", "site", timeout=0.05)
            ctx.send("go", None, ("site", "b"))
            ctx.save_model(ctx.recv("x", "site", timeout=30))
            return
        if ctx.party_id == "b":
            ctx.recv("go", "lead")
        ctx.send("x", 1, "lead")
        ctx.send("sent", None, "lead")

    assert testing.run(wait, {"lead": ["a"], "site": ["a", "b"]})["lead", "a"].model == {"a": 1, "b": 1}
