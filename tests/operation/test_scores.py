"""Scores come back by the ids that went in."""

import pyarrow as pa
import pytest

from fedsched import Invalid
from fedsched.operation.data.scores import by_input_id, count_scored

INPUT = {"id": ["A", "B", "C"], "x": [1, 2, 2], "z": [5, 6, 7]}


def scores(folder, *steps):
    for index, columns in enumerate(steps):
        table = pa.table(columns)
        with pa.ipc.new_file(folder / str(index), table.schema) as writer:
            writer.write_table(table)
    return by_input_id([(f"s{index}", folder / str(index)) for index in range(len(steps))])


def test_every_input_row_is_answered_in_its_order(tmp_path):
    found = scores(tmp_path, INPUT, {"id": ["C", "A"], "score": [0.25, None], "prediction": [0, None]})
    assert found.to_pydict() == {
        "id": ["A", "B", "C"],
        "score": [None, None, 0.25],
        "prediction": [None, None, 0],
        "matched": [True, False, True],
    }
    assert count_scored(found) == 1
    assert (
        count_scored(scores(tmp_path, INPUT, {"id": pa.array([], "string"), "score": pa.array([], "f8")}))
        == 0
    )


@pytest.mark.parametrize(
    "rewritten",
    [
        {"id": ["a", "b", "c"], "x": [1, 2, 2]},
        {"id": ["c", "b", "a"], "x": [2, 2, 1], "z": [7, 6, 5]},
        {"id": ["c", "a"], "x": [20, 10], "z": [7, 5]},
    ],
    ids=["in order", "sorted", "fewer"],
)
def test_rows_are_followed_through_a_step_that_rewrites_ids(tmp_path, rewritten):
    found = scores(tmp_path, INPUT, rewritten, {"id": ["a", "c"], "score": [0.1, 0.3]})
    assert (found["id"].to_pylist(), found["score"].to_pylist()) == (INPUT["id"], [0.1, None, 0.3])


@pytest.mark.parametrize("rewritten", [{"id": ["c", "b", "a"]}, {"id": ["c", "b", "a"], "x": [2, 2, 1]}])
def test_rows_that_cannot_be_told_apart_are_not_guessed(tmp_path, rewritten):
    with pytest.raises(Invalid, match="Step s1 changed the ids"):
        scores(tmp_path, INPUT, rewritten, {"id": ["a"], "score": [0.1]})


def test_an_output_without_scores_is_refused(tmp_path):
    with pytest.raises(Invalid, match="Step s1 made no scores"):
        scores(tmp_path, INPUT, INPUT)
