import pyarrow as pa
import pytest

from fedsched import StepError
from fedsched.components.data_transform import data_transform
from fedsched.components.idle import noop, sleep
from fedsched.components.reader import reader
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
