import csv
import datetime
import io

import pyarrow as pa
import pyarrow.parquet as pq
from hypothesis import given, settings
from hypothesis import strategies as st

from fedsched.table_files.options import ReadOptions
from fedsched.table_files.read import store_file
from fedsched.table_files.write import export


def saved(path, columns, metadata=None):
    table = pa.table(columns, metadata=metadata)
    with pa.ipc.new_file(str(path), table.schema) as writer:
        writer.write_table(table, max_chunksize=2)
    return path


def text(pieces):
    return b"".join(pieces).decode()


def test_formulas_are_escaped_and_numbers_are_not(tmp_path):
    values = ["=1+1", "@a", "-a", " +a", "\tb", "-5", "a=b"]
    path = saved(tmp_path / "t", {"=h": values, "x": [-1.0] * 7})
    escaped = ["'=h", "'=1+1", "'@a", "'-a", "' +a", "'\tb", "-5", "a=b"]
    for raw, expected in ((False, escaped), (True, ["=h", *values])):
        rows = list(csv.reader(io.StringIO(text(export(path, "csv", raw)))))
        assert rows == [[cell, "-1.0" if row else "x"] for row, cell in enumerate(expected)]


def test_a_tasks_output_of_any_type(tmp_path):
    columns = {
        "flag": [True, None],
        "day": [datetime.date(2024, 1, 2), None],
        "list": [[1, 2], None],
        "bytes": [b"\0\xff", None],
        "record": [{"a": b"\1"}, None],
        "kind": pa.array(["=u", None]).dictionary_encode(),
        "nothing": [None, None],
    }
    path = saved(tmp_path / "t", columns)
    assert text(export(path, "csv")).splitlines()[1:] == [
        """true,2024-01-02,"[1, 2]",00ff,"{""a"": ""01""}",'=u,""",
        ",,,,,,",
    ]
    assert pq.read_table(pa.BufferReader(b"".join(export(path, "parquet")))).equals(pa.table(columns))


def test_a_lone_missing_value_is_no_empty_line(tmp_path):
    assert text(export(saved(tmp_path / "t", {"x": [None, 1]}), "csv")) == 'x\n""\n1\n'


def test_a_download_outlives_its_table(tmp_path):
    pieces = export(saved(tmp_path / "t", {"x": [1]}), "csv")
    (tmp_path / "t").unlink()
    assert text(pieces) == "x\n1\n"


ROWS = st.tuples(
    st.none() | st.floats(allow_nan=False),
    st.integers(-(2**63), 2**63 - 1),
    st.text('a,;"\r\n\t é=', max_size=6),
)


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.lists(ROWS, min_size=1, max_size=6))
def test_a_raw_download_uploads_as_the_same_table(tmp_path_factory, rows):
    folder = tmp_path_factory.mktemp("trip")
    reals, wholes, words = zip(*rows, strict=True)
    columns = {
        "id": [f"0{row}" for row in range(len(rows))],
        "real": pa.array(reals, pa.float64()),
        "whole": wholes,
        "word": [word + "z" for word in words],
    }
    (folder / "csv").write_bytes(b"".join(export(saved(folder / "t", columns), "csv", raw=True)))
    store_file(folder / "csv", folder / "again", ReadOptions(), folder)
    assert pa.ipc.open_file(str(folder / "again")).read_all().equals(pa.table(columns))
