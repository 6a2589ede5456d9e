"""Tables in and out of a real server."""

import csv
import re

import pyarrow.parquet as pq
import pytest


@pytest.fixture
def party(net):
    return net[9999]


@pytest.fixture
def upload(party, tmp_path):
    def upload(name, content, *options, status=0):
        (file := tmp_path / "table.csv").write_bytes(content)
        return party.cli("table", "upload", file, name, *options, "-o", "json", status=status)

    return upload


def files(party):
    data = party.home.root / "data"
    # A node makes its own folder in scratch on first use, and keeps it.
    own = {path for path in data.glob("scratch/*") if path.is_dir()}
    return {path for folder in ("tables", "scratch") for path in (data / folder).rglob("*")} - own


def rows(party, name):
    text = party.request("GET", f"/tables/{name}/data").content.decode("utf-8-sig")
    return list(csv.reader(text.splitlines()))


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (b"id,x\na,1\nb,2\na,3\n", ["'a'", "lines 2 and 4"]),
        (b"id,y,x\na,1,0.5\nb,0\nc,1,0.2,9\n", ["ine 3", "2 fields", "3", "2 lines"]),
    ],
    ids=["repeated ids", "rows of the wrong width"],
)
def test_a_bad_file_is_refused_with_its_lines_and_leaves_nothing(party, upload, content, said):
    before = files(party)
    refusal = upload("tables/bad", content, status=1).stderr
    assert all(words in refusal for words in said), refusal
    assert party.request("GET", "/tables/tables/bad").status_code == 404
    assert files(party) == before


def test_the_reported_count_is_the_stored_one(party):
    assert party.upload("tables/three", "id,x\na,1\nb,2\nc,3\n")["rows"] == 3
    assert len(rows(party, "tables/three")[1:]) == party.get("/tables/tables/three")["rows"] == 3


def test_a_spreadsheets_file_gives_a_job_the_same_table(party):
    outputs = []
    for content in (b"\xef\xbb\xbfid,x\r\na,1\r\nb,2\r\n", b"id,x\na,1\nb,2\n"):
        stored = party.upload("tables/marked", content)
        assert ([column["name"] for column in stored["columns"]], stored["rows"]) == (["id", "x"], 2)
        assert rows(party, "tables/marked") == [["id", "x"], ["a", "1"], ["b", "2"]]
        read = {"uses": "reader", "with": {"table": "tables/marked"}}
        job = party.run({"parties": {"guest": [party.id]}, "steps": {"read": read}})
        outputs.append(party.output(job["job_id"], "read"))
    assert outputs[0] == outputs[1]


def test_a_table_is_replaced_whole_and_only_when_asked(party, upload):
    party.upload("tables/taken", "id,x\na,1\nb,2\n")
    count = len(files(party))

    refusal = upload("tables/taken", b"id,x,z\nc,3,4\n", status=1).stderr
    assert "tables/taken" in refusal and "--replace" in refusal
    assert (
        party.request("PUT", "/tables/tables/taken?replace=true", data=b"id,x\nc,1\nc,2\n").status_code == 422
    )
    assert rows(party, "tables/taken") == [["id", "x"], ["a", "1"], ["b", "2"]]

    upload("tables/taken", b"id,x,z\nc,3,4\n", "--replace")
    assert rows(party, "tables/taken") == [["id", "x", "z"], ["c", "3", "4"]]
    assert len(files(party)) == count


def test_the_id_need_not_come_first(party, upload):
    content = b"y,id,x\n1,a,0.5\n0,b,0.7\n"
    assert upload("tables/second", content, "--id-column", "id").json["id_column"] == "id"
    header, *body = rows(party, "tables/second")
    assert [dict(zip(header, row, strict=True)) for row in body] == [
        {"id": "a", "y": "1", "x": "0.5"},
        {"id": "b", "y": "0", "x": "0.7"},
    ]

    refusal = upload("tables/unknown", content, "--id-column", "uid", status=1).stderr
    assert {"uid", "y", "id", "x"} <= set(re.findall(r"\w+", refusal))

    stored = party.upload("tables/first", content)
    assert (stored["id_column"], [column["name"] for column in stored["columns"]]) == ("id", ["y", "id", "x"])


def test_a_table_comes_back_as_it_went_in(party, tmp_path):
    party.upload("tables/back", 'id,x,town\n010,1.5,Zürich\n007,,"a, b"\n')
    expected = [["id", "x", "town"], ["010", "1.5", "Zürich"], ["007", "", "a, b"]]

    assert (
        list(csv.reader(party.cli("table", "download", "tables/back", "-").stdout.splitlines())) == expected
    )
    party.cli("table", "download", "tables/back", tmp_path / "back.parquet")
    table = pq.read_table(tmp_path / "back.parquet")
    assert table.to_pydict() == {"id": ["010", "007"], "x": [1.5, None], "town": ["Zürich", "a, b"]}

    shown = party.cli("table", "show", "tables/back", "-o", "json").json
    assert (shown["name"], shown["rows"]) == ("tables/back", 2)
    assert shown in party.cli("table", "list", "-o", "json").json


def test_a_failed_download_keeps_the_file_that_was_there(party, tmp_path):
    (file := tmp_path / "kept.csv").write_text("mine")
    assert "tables/absent" in party.cli("table", "download", "tables/absent", file, status=1).stderr
    assert file.read_text() == "mine"
