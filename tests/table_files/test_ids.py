import random

import pyarrow as pa
import pytest

from fedsched.operation.data.scores import by_input_id
from fedsched.table_files import repeats
from fedsched.worker.task.files import write_table


def listing(ids):
    return "id,x\n" + "".join(f'"{value}",{row}\n' for row, value in enumerate(ids))


@pytest.mark.parametrize(
    ("id_format", "spellings", "stored"),
    [
        ("integer", ["13800138000.0", " 013800138000", "+13800138000", "13800138000,00"], "13800138000"),
        ("email", ["Ann@Bank.org ", "mailto:ann@bank.org", "Ann Lee <ANN@bank.org>"], "ann@bank.org"),
        (
            "phone:CN",
            ["138 0013 8000", "+86-138-0013-8000", "008613800138000", "13800138000.0"],
            "+8613800138000",
        ),
        (
            "phone:gb",
            ["(020) 7946 0018", "+44 (0)20 7946 0018", "2079460018", "442079460018"],
            "+442079460018",
        ),
    ],
)
def test_spellings_of_one_id_become_one(upload, id_format, spellings, stored):
    assert "lines 2 and 3" in upload.refused(listing(spellings), id_format=id_format)
    table = upload(listing(spellings), id_format=id_format, duplicates="first")
    assert table.to_pylist() == [{"id": stored, "x": 0}]
    assert f"Rewrote {len(spellings)} ids" in upload.notes
    assert f"Dropped {len(spellings) - 1} rows" in upload.notes


@pytest.mark.parametrize(
    ("id_format", "value"),
    [
        *(("integer", value) for value in ("1.38001E+10", "7.5", "1.000", "A7")),
        *(("email", value) for value in ("ann", "a@b.org; c@d.org")),
        *(("phone:US", value) for value in ("1.38001E+10", "555 0100", "unknown", "202 555 0100 x12")),
    ],
)
def test_an_id_that_does_not_fit_is_refused(upload, id_format, value):
    assert f"{value!r} on line 2" in upload.refused(listing([value]), id_format=id_format)


@pytest.mark.parametrize("id_format", ["phone", "phone:XX", "number", ""])
def test_an_unknown_format_is_refused(upload, id_format):
    assert "phone:REGION" in upload.refused(listing(["1"]), id_format=id_format)


@pytest.mark.parametrize(
    ("value", "note"), [("13800138000.0", "--id-format integer"), ("1.38001E+10", "lost"), (" 7", "spaces")]
)
def test_ids_that_will_hardly_match_are_pointed_out(upload, value, note):
    assert upload(listing([value]))["id"].to_pylist() == [value]
    assert note in upload.notes


@pytest.mark.parametrize("in_memory", [100, 10_000])
@pytest.mark.parametrize("keep", ["first", "last"])
def test_duplicates_are_dropped_as_pandas_drops_them(upload, monkeypatch, keep, in_memory):
    monkeypatch.setattr(repeats, "HASHES_IN_MEMORY", in_memory)
    content = listing(random.Random(0).choices(range(300), k=1000))
    expected = upload(content, id_column="x").to_pandas().drop_duplicates("id", keep=keep)
    assert upload(content, duplicates=keep)["x"].to_pylist() == list(map(int, expected["x"]))


def test_scores_come_back_by_the_ids_as_written(upload, tmp_path):
    upload(listing(["A@b.org", "C@d.org", "a@B.org"]), id_format="email", duplicates="last")
    write_table(pa.table({"id": ["a@b.org"], "score": [0.5], "prediction": [1]}), tmp_path / "scored")
    scores = by_input_id([("read", upload.target), ("score", tmp_path / "scored")])
    assert scores.select(["id", "score"]).to_pydict() == {"id": ["C@d.org", "a@B.org"], "score": [None, 0.5]}
