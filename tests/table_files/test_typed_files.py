import datetime
import decimal
import io
import re
import uuid
import zipfile

import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from fedsched.client.streams import frame_stream
from fedsched.core.errors import TooLarge
from fedsched.worker.task.files import read_table, write_table


def parquet(columns, **options):
    file = io.BytesIO()
    pq.write_table(pa.table(columns), file, **options)
    return file.getvalue()


def workbook(formats=(), **sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
        for cell, number_format in formats:
            sheet[cell].number_format = number_format
    file = io.BytesIO()
    book.save(file)
    return file.getvalue()


def test_parquet_keeps_its_types_but_ids_become_text(upload):
    kept = {
        "small": pa.array([1.5, None], pa.float32()),
        "digits": pa.array(["1", "NA"]),
        "day": pa.array([datetime.date(2024, 1, 2), None]),
        "money": pa.array([decimal.Decimal("1.10"), None]),
    }
    kinds = pa.array(["u", "v"]).dictionary_encode()
    table = upload(parquet({"id": [12345678901234.0, 2.5], "kind": kinds, **kept}, row_group_size=1))
    assert table.equals(pa.table({"id": ["12345678901234", "2.5"], "kind": ["u", "v"], **kept}))
    assert "stored as text" in upload.notes


def test_parquet_refusals(upload):
    assert "rows 1 and 3" in upload.refused(parquet({"id": [1, 2, 1]}))
    assert "empty on row 2" in upload.refused(parquet({"id": ["a", None]}))
    assert "--id-column" in upload.refused(parquet({"id": [[1], [2]]}))
    assert "cut short" in upload.refused(parquet({"id": [1]})[:-20])
    assert "limit" in upload.refused(parquet({"x": [0] * 10**5}), TooLarge, no_id=True, max_bytes=10**5)


def test_a_sheet_reads_like_a_csv_file(upload):
    rows = [
        ["Customers"],
        [],
        ["id", "x", "day", "note"],
        [7, 0.1, datetime.date(2024, 1, 2), 'a,\n"b"'],
        [],
        [123456789012345, "#N/A"],
    ]
    content = workbook([("A4", "000")], first=rows, second=[["k"], ["z"]])
    assert upload(content).to_pydict() == {
        "id": ["007", "123456789012345"],
        "x": [0.1, None],
        "day": ["2024-01-02", None],
        "note": ['a,\n"b"', None],
    }
    assert all(part in upload.notes for part in ("not 'second'", "1 title line", "1 empty row"))
    assert upload(content, sheet="second").to_pydict() == {"k": ["z"]}
    assert "Did you mean 'second'" in upload.refused(content, sheet="secnd")


def test_workbook_refusals(upload):
    repeated = workbook(s=[["id", "x\ny"], ["a", "u\nv"], [], ["a", "w"]])
    assert "rows 2 and 4" in upload.refused(repeated)
    assert "B2" in upload.refused(workbook(s=[["id", "x"], ["a", "=1+1"]]))
    assert "empty" in upload.refused(workbook())
    assert "damaged" in upload.refused(repeated[:-50])
    assert "limit" in upload.refused(repeated, TooLarge, max_bytes=1000)
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as file:
        file.writestr("a.csv", "id\n1\n")
    assert "zip archive" in upload.refused(archive.getvalue())


def test_numbers_typed_as_text_follow_the_decimal_option(upload):
    content = workbook(s=[["id", "x"], ["a", "1.200"], ["b", 1.125]])
    assert "B2 is ambiguous" in upload.refused(content)
    assert upload(content, decimal=",")["x"].to_pylist() == [1200, 1.125]
    assert upload(content, decimal=".")["x"].to_pylist() == [1.2, 1.125]


@pytest.mark.parametrize("ids", [["a", "b", "c"], [10, 20, 30], pd.RangeIndex(5, 8)])
def test_pandas_parquet_reads_as_its_frame(upload, ids):
    frame = pd.DataFrame({"key": ids, "income": [1.5, 2.5, 3.5]})
    for form in (frame.iloc[[2, 0, 1]], frame.set_index("key")):
        table = upload(form.to_parquet())
        assert table.column_names == ["key", "income"]
        assert table.equals(upload(frame_stream(form).read()))


def test_sparks_far_dates_are_kept(upload):
    days = [datetime.datetime(9999, 12, 31), datetime.datetime(1, 1, 1)]
    content = parquet(
        {"id": ["a", "b"], "day": days}, use_deprecated_int96_timestamps=True, store_schema=False
    )
    assert upload(content)["day"].to_pylist() == days


@pytest.mark.parametrize("coded", [False, True])
def test_a_text_that_many_rows_share_is_unpacked_a_little_at_a_time(upload, coded):
    text = pa.DictionaryArray.from_arrays([0] + [1] * 2999, ["short", "x" * 10_000])
    table = upload(parquet({"text": text}, store_schema=coded), no_id=True)
    assert len(table) == 3000
    assert max(chunk.nbytes for chunk in table["text"].chunks) < 18e6


def test_uploads_and_tasks_get_plain_types(upload, tmp_path):
    view = pa.array(["u", None], pa.string_view())
    given = pa.table(
        {
            "id": pa.array([uuid.UUID(int=n).bytes for n in (1, 2)], pa.uuid()),
            "view": view,
            "large": view.cast(pa.large_string()),
            "coded": pa.DictionaryArray.from_arrays(pa.array([0, None], pa.uint32()), view),
            "lists": pa.array([["u"], None], pa.large_list(pa.string_view())),
            "flag": [True, None],
        }
    )
    texts = dict.fromkeys(("view", "large", "coded"), pa.array(["u", None]))
    ids = [str(uuid.UUID(int=n)) for n in (1, 2)]
    plain = pa.table({"id": ids, **texts, "lists": [["u"], None], "flag": [True, None]})
    write_table(given.drop_columns("coded"), tmp_path / "old")
    assert upload(frame_stream(given).read()).equals(plain)
    assert read_table(tmp_path / "old").equals(plain.drop_columns("coded"))


def test_thousands_turn_typed_text_into_numbers(upload):
    content = parquet({"id": ["1,000", "2"], "x": ["1,500", None], "zip": ["10115", "20095"]})
    assert upload(content, thousands=",").to_pydict() == {
        "id": ["1,000", "2"],
        "x": [1500, None],
        "zip": ["10115", "20095"],
    }


def edited(content, *changes):
    file = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(content)) as source, zipfile.ZipFile(file, "w") as target:
        for name in source.namelist():
            part = source.read(name)
            for old, new in changes:
                part = re.sub(old, new, part)
            target.writestr(name, part)
    return file.getvalue()


def test_a_formula_of_zero_counts_only_once_it_was_calculated(upload):
    content = edited(workbook(s=[["id", "x"], ["a", "=1-1"]]), (rb"<v ?/>|<v></v>", b"<v>0</v>"))
    assert "B2 holds a formula" in upload.refused(content)
    assert upload(edited(content, (b'fullCalcOnLoad="1"', b"")))["x"].to_pylist() == [0]


def test_a_carriage_return_in_a_cell_is_that_character(upload):
    assert upload(workbook(s=[["id", "x"], ["a", "u_x000D_\nv"]]))["x"].to_pylist() == ["u\r\nv"]


def test_a_cover_sheet_is_not_taken_for_the_table(upload):
    content = workbook(cover=[["Export"], ["May"]], data=[["id", "x"], ["a", 1], ["b", 2]])
    assert "--sheet" in upload.refused(content)
    assert upload(content, sheet="data").num_rows == 2
