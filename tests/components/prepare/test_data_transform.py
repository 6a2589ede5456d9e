from io import BytesIO

import pyarrow as pa
import pytest
from sklearn.datasets import load_svmlight_file

from fedsched import StepError
from fedsched.components.idle import noop, sleep
from fedsched.components.prepare.data_transform import data_transform
from fedsched.components.prepare.reader import reader
from fedsched.testing import run

TABLE = pa.table(
    {"a": [1, None, 2, 9], "key": ["007", "b", "c", "d"], "y": [1.0, 0.0, 1.0, 0.0], "b": [0.1] * 4},
    metadata={"fedsched.id": "key"},
)


def transform(table=TABLE, model=None, models=None, **parameters):
    inputs = {"guest": {"data": table} | ({"model": model} if model else {})}
    return run(data_transform, inputs=inputs, parameters=parameters, models=models)["guest", "9999"]


def test_reader_outputs_the_stored_table():
    results = run(reader, parameters={"table": "demo/t"}, tables={"demo/t": TABLE})
    assert results["guest", "9999"].outputs["data"].equals(TABLE, check_metadata=True)


def test_the_idle_steps_serve_any_role_and_refuse_a_negative_time():
    assert run(noop, {"auditor": ["1"]})["auditor", "1"].outputs == {}
    with pytest.raises(StepError, match="seconds"):
        run(sleep, parameters={"seconds": -1})


def test_the_id_and_label_are_marked_and_features_become_floats():
    output = transform(label="y", exclude=["b"]).outputs["data"]
    assert output.to_pydict() == {"key": ["007", "b", "c", "d"], "y": [1, 0, 1, 0], "a": [1, None, 2, 9]}
    assert output.schema.types == [pa.string(), pa.int64(), pa.float64()]
    assert output.schema.metadata == {b"fedsched.id": b"key", b"fedsched.label": b"y"}


@pytest.mark.parametrize(
    ("fill", "value"), [("mean", 4), ("min", 1), ("max", 9), ("median", 2), ("designated", 7)]
)
def test_missing_values_are_filled(fill, value):
    output = transform(columns=["a"], missing_fill=fill, default_value=7).outputs["data"]
    assert output["a"].to_pylist() == [1, value, 2, 9]


def test_new_rows_get_the_fitted_values_and_need_no_label():
    fitted = transform(label="y", missing_fill="mean", standardize=True)
    assert fitted.outputs["data"]["a"].to_numpy().std() == pytest.approx(1)
    new = pa.table({"id": ["x", "y"], "b": ["0.1", " 1.1"], "a": [None, 9], "unused": ["p", "q"]})
    for result in (transform(new, models={"guest": fitted.model}, label="y"), transform(new, fitted.model)):
        output = result.outputs["data"]
        assert output.column_names == ["id", "a", "b"]
        assert output["a"].to_pylist() == [0, fitted.outputs["data"]["a"][3].as_py()]
        assert output["b"].to_pylist() == pytest.approx([0, 1])
    with pytest.raises(StepError, match="no column 'a'"):
        transform(new.drop_columns("a"), fitted.model)


@pytest.mark.parametrize("parameters", [{"label": "z"}, {"columns": ["a", "z"]}, {"exclude": ["z"]}])
def test_a_missing_column_is_named(parameters):
    with pytest.raises(StepError, match="no column 'z'"):
        transform(**parameters)


@pytest.mark.parametrize(("value", "label"), [("abc", None), ("abc", "x"), ("1.625", "x")])
def test_a_bad_value_is_shown_only_in_the_log(value, label, capsys):
    with pytest.raises(StepError, match=r"'x' holds a value that is not a (whole )?number") as error:
        transform(pa.table({"id": ["1", "2"], "x": ["1", value]}), label=label)
    assert value not in str(error.value)
    assert value in capsys.readouterr().out


@pytest.mark.parametrize(
    ("parameters", "numbers", "words"),
    [
        ({"missing_values": ["-9", "bad"]}, [1, None, None, 5], [2, None, None, None]),
        ({"missing_values": [-9, "bad"], "missing_fill": "mean"}, [1, 3, 3, 5], [2, 2, 2, 2]),
        (
            {"missing_fill": "designated", "default_value": [6, 7], "missing_values": ["bad"]},
            [1, -9, 6, 5],
            [2, -9, 7, 7],
        ),
        ({"outlier_values": [-9, "bad"], "outlier_fill": "min"}, [1, 1, None, 5], [2, 2, 2, None]),
        ({"outlier_values": ["", "bad"], "outlier_fill": "designated"}, [1, -9, 0, 5], [2, -9, 0, 0]),
    ],
)
def test_listed_values_are_replaced_in_old_and_new_rows(parameters, numbers, words):
    table = pa.table({"id": list("abcd"), "n": [1, -9, None, 5], "w": ["2", "-9.0", " bad", None]})
    fitted = transform(table, **parameters)
    assert fitted.outputs["data"].to_pydict() == {"id": list("abcd"), "n": numbers, "w": words}
    assert transform(table.slice(1, 2), fitted.model).outputs["data"] == fitted.outputs["data"].slice(1, 2)


def listing(*lines):
    return pa.table({"id": [str(n) for n in range(len(lines))], "entries": pa.array(lines, pa.string())})


def test_sparse_rows_match_scikit_learn():
    lines = ["1 0:0.5 3:2", "0", "1 1:-1e3"]
    fitted = transform(listing(*lines), input_format="sparse", separator=" ", label="y")
    features, labels = load_svmlight_file(BytesIO("\n".join(lines).encode()), zero_based=True)
    output = fitted.outputs["data"]
    assert output["y"].to_pylist() == labels.tolist()
    assert [output[f"x{n}"].to_pylist() for n in range(4)] == features.toarray().T.tolist()
    new = transform(listing("3:4 9:1"), models={"guest": fitted.model}).outputs["data"]
    assert new.to_pylist() == [{"id": "0", "x0": 0, "x1": 0, "x2": 0, "x3": 4}]


def test_tags_in_one_cell_or_in_many():
    cells = pa.table({"id": ["0", "1", "2"], "p": ["red", "new", None], "q": [7, None, None]})
    for table in (cells, listing("red, 7", "new", None)):
        output = transform(table, input_format="tag").outputs["data"]
        assert output.drop_columns("id").to_pydict() == {"7": [1, 0, 0], "new": [0, 1, 0], "red": [1, 0, 0]}


@pytest.mark.parametrize(("fill", "absent"), [(None, 0), ("max", 3)])
def test_a_tag_that_a_row_lacks_is_zero_or_filled(fill, absent):
    output = transform(listing("a:b:3,c:1", "c:2"), input_format="tag_value", missing_fill=fill).outputs[
        "data"
    ]
    assert output.drop_columns("id").to_pydict() == {"a:b": [3, absent], "c": [1, 2]}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("1:1,secret", "not of the form"),
        ("secret:1", "not a whole number"),
        ("1:secret", "not a number"),
        ("99999999999:1", "more than 100,000 columns"),
    ],
)
def test_a_bad_sparse_row_is_explained_without_its_values(line, message):
    with pytest.raises(StepError, match=message) as error:
        transform(listing(line), input_format="sparse")
    assert "secret" not in str(error.value)
