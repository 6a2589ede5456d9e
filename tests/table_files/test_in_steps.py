"""What steps make of uploaded tables."""

import pyarrow as pa
import pytest

from fedsched import StepError
from fedsched.client.streams import frame_stream
from fedsched.components.align.intersection import intersection
from fedsched.components.prepare.data_transform import data_transform
from fedsched.testing import run


def intersect(guest, host):
    inputs = {("guest", "0"): {"data": guest}, ("host", "1"): {"data": host}}
    return run(intersection, {"guest": ["0"], "host": ["1"]}, inputs=inputs)["guest", "0"].outputs["data"]


def test_numbered_rows_are_not_intersected(upload):
    numbered, keyed = upload("x\n5\n6\n", no_id=True), upload("id,x\n1,5\n2,6\n")
    copied = upload(frame_stream(numbered).read())
    for pair in ((numbered, numbered), (keyed, copied)):
        with pytest.raises(StepError, match="--no-id"):
            intersect(*pair)
    assert len(intersect(keyed, keyed)) == 2


def test_polars_text_can_be_intersected(upload):
    view = pa.array(["a", "b"], pa.string_view())
    table = upload(frame_stream(pa.table({"id": view, "city": view})).read())
    assert intersect(table, table)["city"].to_pylist() == ["a", "b"]


def test_booleans_are_features_and_a_lone_na_is_filled(upload):
    def transform(content, **inputs):
        given = {("guest", "0"): {"data": upload(content), **inputs}}
        return run(data_transform, {"guest": ["0"]}, inputs=given, parameters={"missing_fill": "mean"})[
            "guest", "0"
        ]

    fitted = transform("id,x,flag\na,1,True\nb,3,False\n")
    assert fitted.outputs["data"]["flag"].to_pylist() == [1, 0]
    row = transform("id,x,flag\nc,NA,True\n", model=fitted.model).outputs["data"]
    assert row.to_pylist() == [{"id": "c", "x": 2, "flag": 1}]
