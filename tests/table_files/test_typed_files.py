import datetime
import decimal
import io
import zipfile

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq

from fedsched.core.errors import TooLarge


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
