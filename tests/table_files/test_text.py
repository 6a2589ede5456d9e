import csv
import gzip
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pytest

from fedsched.core.errors import TooLarge
from fedsched.table_files import repeats
from fedsched.table_files.options import ReadOptions
from fedsched.table_files.read import store_file

CLEAN = "id,name,x,n\n007,Zoë Müller,1.5,1\n12345678901234567890,Größe,,2\nc,Al,-0.25,\n"
TABLE = {
    "id": ["007", "12345678901234567890", "c"],
    "name": ["Zoë Müller", "Größe", "Al"],
    "x": [1.5, None, -0.25],
    "n": [1, 2, None],
}
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
FORMS = {  # The content, and what the notes must say.
    "clean": (CLEAN, ""),
    "byte-order mark and CRLF": ("\ufeff" + CLEAN.replace("\n", "\r\n"), ""),
    "CR": (CLEAN.replace("\n", "\r"), ""),
    "sep line": ("\ufeffsep=|\r\n" + CLEAN.replace(",", "|"), ""),
    "decimal commas": (EUROPEAN, "decimal commas"),
    "tabs": (CLEAN.replace(",", "\t"), ""),
    "all quoted": ("".join('"' + row.replace(",", '","') + '"\n' for row in CLEAN.splitlines()), ""),
    "padded names": (CLEAN.replace("id,name,x", " id , name,x\xa0"), ""),
    "padded numbers": (CLEAN.replace("1.5", " 1.5 "), ""),
    "spaces after separators": (CLEAN.replace(",", ", ").replace("Al", '"Al"'), "spaces after"),
    "title": ("Customers\n" + CLEAN, "1 title line"),
    "title with a comma": ("Customers, 2024\n\n" + EUROPEAN, "1 title line"),
    "titles from a sheet": ("Customers,,,\nExported,2024-01-01,,\n,,,\n" + CLEAN, "2 title lines"),
    "empty rows": ("\n" + CLEAN.replace("\nc", "\n\n,,,\nc") + "\n", "3 empty rows"),
    "rows of spaces": (CLEAN.replace("\nc", "\n  \n,\nc"), "2 empty rows"),
    "empty columns": ("".join(f",{row},\n" for row in CLEAN.splitlines()), "2 columns"),
    "no final newline": (CLEAN.rstrip(), ""),
    "gzip": (gzip.compress(CLEAN.encode(), mtime=0), ""),
    **{
        f"missing as {word}": (CLEAN.replace(",,", f",{word},"), "as missing")
        for word in ("NA", "N/A", "NaN", "null", "NULL", "None", "#N/A", "\\N", "?", "-")
    },
}


def many_rows(count):
    return "id,x\n" + "".join(f"customer-{row:020},{row}\n" for row in range(count))


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_clean_table(upload, form):
    content, note = FORMS[form]
    table = upload(content)
    assert table.to_pydict() == TABLE
    assert [column["type"] for column in upload.said.columns] == ["string", "string", "float64", "int64"]
    assert note in upload.notes if note else not upload.notes


def test_says_what_it_understood(upload):
    upload(gzip.compress(CLEAN.replace(",", "\t").encode("utf-16")), encoding="utf-16")
    said = upload.said
    assert (said.id_column, said.format, said.separator, said.encoding) == ("id", "tsv.gz", "\t", "utf-16")


@pytest.mark.parametrize("totals", ["Total,,,1332.5", ",Grand total:,,1332.5", "Sum,,,3\nAverage,,,1.5\n"])
def test_totals_are_refused_until_dropped_or_kept(upload, totals):
    message = upload.refused(CLEAN + totals)
    assert "line 5" in message
    assert "--totals drop" in message
    assert upload(CLEAN + totals, totals="drop").equals(upload(CLEAN))
    assert upload(CLEAN + totals, totals="keep", no_id=True).num_rows == 3 + len(totals.splitlines())


@pytest.mark.parametrize("header", [",city", ",,city"])
def test_pandas_unnamed_index_is_no_title(upload, header):
    rows = ["ann,Paris", "bo,Rome", "cy,Oslo", "dee,Bern"]
    table = upload("\n".join([header, *(row.replace(",", ",k," if ",," in header else ",") for row in rows)]))
    assert table["city"].to_pylist() == ["Paris", "Rome", "Oslo", "Bern"]


def test_a_header_that_lacks_its_last_name_is_no_title(upload):
    assert upload("name,\nann,Paris\nbo,Rome\ncy,Oslo\n")["name"].to_pylist() == ["ann", "bo", "cy"]


def test_row_numbers_beside_an_id_are_no_feature(upload):
    assert upload(",id,x\n0,a,5\n1,b,6\n").to_pydict() == {"id": ["a", "b"], "x": [5, 6]}
    assert "row numbers" in upload.notes


def test_true_and_false_are_booleans(upload):
    table = upload("id,x,y\na,True,true\nb, FALSE,maybe\nc,NA,false\n")
    assert table.to_pydict()["x"] == [True, False, None]
    assert table["y"].type == pa.string()


@pytest.mark.parametrize(
    ("content", "options", "values"),
    [
        ('id,x\na,"1,234.5"\nb,7\n', {}, [1234.5, 7]),
        ("id;x\na;1 234,5\nb;-1\xa0000\n", {}, [1234.5, -1000]),
        ("id;x\na;1'234.5\nb;1,23,456\n", {}, [1234.5, 123456]),
        ('id,x\na,"1,500"\nb,"1,234,567"\n', {}, [1500, 1234567]),
        ("id\tx\na\t1.500\n", {"thousands": "."}, [1500]),
        ("id\tx\na\t1.500\nb\t0.250\n", {}, [1.5, 0.25]),
        ("id,x\na,1.500\n", {}, [1.5]),
        ('id,x\na,"(1,234.5)"\nb,7.5-\nc,５．５\nd,-\n', {}, [-1234.5, -7.5, 5.5, None]),
        ("id,x\na,171 234 567\n", {}, ["171 234 567"]),
        ("id,x\na,171 234 567\n", {"thousands": "space"}, [171234567]),
        ("id,x\na,10.100.200.250\n", {}, ["10.100.200.250"]),
    ],
)
def test_thousands_are_read_where_the_marks_are_plain(upload, content, options, values):
    assert upload(content, **options)["x"].to_pylist() == values


def test_a_bad_row_does_not_change_the_separator(upload):
    assert "line 3 has 4 fields" in upload.refused("id;x;y\na;1,5;2,5\nb;1,5;2,5;u\nc;1,5;2,5\n")


@pytest.mark.parametrize(
    ("name", "encoding", "line"),
    [
        ("Dvořák", "cp1250", 2),
        ("男", "gbk", 2),
        ("Zoë", "cp1252", 2),
        ("Al", "utf-16", 1),
        ("Al", "utf-16-be", 1),
    ],
)
def test_no_encoding_is_guessed(upload, name, encoding, line):
    content = f"id,x\n1,{name}\n".encode(encoding)
    message = upload.refused(content)
    assert f"line {line}" in message.lower()
    assert "--encoding" in message
    assert upload(content, encoding=encoding)["x"].to_pylist() == [name]


def test_a_quoted_row_that_is_too_long_is_told_from_a_broken_quote_in_a_long_file(upload):
    rows = "".join(f"{number},{'v' * 1000}\n" for number in range(1200))
    assert "line 1202 is longer than 1 MB" in upload.refused(f'id,x\n{rows}a,"u\n{rows}')
    assert "line 1202 is never closed" in upload.refused(f'id,x\n{rows}a,"Big" Joe\n')


def test_quoted_separators_and_line_breaks(upload):
    table = upload('id,"a\nb"\n1,"x,y"\n2,"l1\r\n\r\nl2 ""q"""\n3,5" disk\n')
    assert table["a\nb"].to_pylist() == ["x,y", 'l1\r\n\r\nl2 "q"', '5" disk']


@pytest.mark.parametrize(
    ("content", "options", "parts"),
    [
        ("id,x\na,1\nb,2\na,3\n", {}, ["'a'", "lines 2 and 4", "--no-id"]),
        ('Title\nid,x\na,"u\nv"\n\nb,w\na,z\n', {}, ["lines 3 and 7"]),
        (
            "id,y,x\na,1,0.5\nb,0\nc,1,0.2,9\n",
            {},
            ["line 3 has 2 fields, 3 expected", "2 lines are bad in all"],
        ),
        ("id;y;x\na;1\nb;0\n", {}, ["line 2 has 2 fields, 3 expected"]),
        ("id,x\na,u,v\nb,w,z\nc,s,t\n", {}, ["line 2 has 3 fields, 2 expected"]),
        ("y,id,x\n1,a,0.5\n", {"id_column": "uid"}, ["'uid'", "'y', 'id', 'x'"]),
        ("id,x\na,1\n ,2\n", {}, ["empty on line 3"]),
        ('id,x\na,"u\nb,v\n', {}, ["quote", "line 2"]),
        ('id,x\na,"Big" Joe\n', {}, ["quote", "line 2"]),
        ("id,x,x\na,1,2\n", {}, ["named 'x'"]),
        ("a,0.5\nb,0.7\n", {}, ["--no-header", "--skip-lines 0"]),
        ("id;x\na;1,500\n", {}, ["'1,500'", "line 2", "--decimal"]),
        ("id;x;y\na;1.500;2,5\n", {}, ["'1.500'", "--decimal"]),
        ("id\tx\na\t1.500\n", {}, ["'1.500'", "--thousands"]),
        ('id,x\na,"1,500"\n', {}, ["'1,500'", "--thousands"]),
        (CLEAN, {"thousands": ",", "decimal": ","}, ["same mark"]),
        ("Title\nid;x\na;1\nb\nc;2\nd;3\n", {}, ["line 4 has 1 field"]),
        ("a;b,c\nd;e,f\n", {}, ["--separator"]),
        ("id,x\na,é\nb,ü\n".encode() + b"c,\xe9\n", {}, ["line 4", "--encoding"]),
        ("id,x\na,Привет мир\n".encode("cp1251"), {}, ["--encoding"]),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\xff\x80\0", {}, ["line 1"]),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-9], {}, ["cut short"]),
        ("", {}, ["empty"]),
        ("id,x\n", {}, ["no rows"]),
        ("id,x", {}, ["no rows"]),
        (CLEAN, {"encoding": "zlib"}, ["--encoding"]),
        (CLEAN, {"separator": "::"}, ["--separator"]),
        (CLEAN, {"decimal": ";"}, ["--decimal"]),
        (CLEAN, {"skip_lines": 9}, ["--skip-lines"]),
        (CLEAN, {"text_columns": ("nme",)}, ["Did you mean 'name'"]),
        (CLEAN, {"no_id": True, "id_column": "id"}, ["contradict"]),
    ],
)
def test_a_refusal_names_the_cause(upload, content, options, parts):
    message = upload.refused(content, **options)
    assert [part for part in parts if part not in message] == [], message


def test_the_id_column_is_the_one_named_id_or_else_the_first(upload):
    content = "y,id,x\n1,a,0.5\n0,b,0.7\n"
    assert upload(content, id_column="id").to_pydict() == {"y": [1, 0], "id": ["a", "b"], "x": [0.5, 0.7]}
    assert upload(content).column_names == ["y", "id", "x"]
    assert upload.said.id_column == "id"
    assert upload(content.replace("id", "ID"))["y"].to_pylist() == [1, 0]
    assert upload(content.replace("id", "key"))["y"].to_pylist() == ["1", "0"]
    assert upload(content, first_is_id=True)["y"].to_pylist() == ["1", "0"]
    assert upload(content, no_id=True).to_pylist()[1] == {"row_id": "2", "y": 0, "id": "b", "x": 0.7}


@pytest.mark.parametrize(
    ("content", "options", "row"),
    [
        ("a,0.5\n", {"no_header": True}, {"id": "a", "column_2": 0.5}),
        ("1,2\na,b\n", {"skip_lines": 0}, {"1": "a", "2": "b"}),
        ("u,v\nid,x\na,1\n", {"skip_lines": 1}, {"id": "a", "x": 1}),
        ("id x\na 1\n", {"separator": "space"}, {"id": "a", "x": 1}),
        ("id;x\na;1,500\n", {"decimal": ","}, {"id": "a", "x": 1.5}),
        ("id;x\na;1,500\n", {"decimal": "."}, {"id": "a", "x": 1500}),
        ("id;x\na;1.234,5\n", {"decimal": ","}, {"id": "a", "x": 1234.5}),
        ("id;x;y\na;1,500;0,5\n", {}, {"id": "a", "x": 1.5, "y": 0.5}),
        ("id,x\na,1\n", {"text_columns": ("x",)}, {"id": "a", "x": "1"}),
        (",x\n0,NA\n", {}, {"column_1": "0", "x": "NA"}),
        ('id,x,y\na,0.5,"1,2"\n', {}, {"id": "a", "x": 0.5, "y": "1,2"}),
        ("Title,\nkey,x\na,1\n", {}, {"key": "a", "x": 1}),
        ("mail\na@b.org\n", {}, {"mail": "a@b.org"}),
    ],
)
def test_options_and_odd_shapes(upload, content, options, row):
    assert upload(content, **options).to_pylist() == [row]


@pytest.mark.parametrize(
    "values",
    [
        ["1", "abc"],
        ["1", "007"],
        ["1", "0x10"],
        ["1", "9223372036854775808"],
        ["0.5", "9007199254740993"],
        ["0.5", "0.12345678901234567890123"],
        ["0.5", "1e999"],
        ["0.5", "1e-999"],
        ["1", "+4915112345678"],
    ],
)
def test_a_value_that_a_number_would_lose_keeps_the_column_text(upload, values):
    assert upload("id,x\na,{}\nb,{}\n".format(*values))["x"].to_pylist() == values
    assert f"{values[1]!r} on line 3" in upload.notes


@pytest.mark.parametrize(
    ("kind", "values"),
    [
        (int, ["+1", "-9223372036854775808", "9007199254740993"]),
        (float, ["1", ".5", "5.", "1E+3", "-inf", "5e-324", "-0.48593400000000003", f"{0.1:.18e}"]),
    ],
)
def test_spellings_of_numbers(upload, kind, values):
    stored = upload("x\n" + "\n".join(values), no_id=True)["x"].to_pylist()
    assert stored == list(map(kind, values))
    assert {type(value) for value in stored} == {kind}


@pytest.mark.parametrize(("last", "kind"), [("0.5", pa.float64()), ("007", pa.string())])
def test_the_last_value_of_a_long_file_decides_the_type(upload, last, kind):
    table = upload(many_rows(250_000) + f"  \nz,{last}\n")
    assert table["x"].num_chunks > 1
    assert (table.num_rows, table["x"].type, str(table["x"][-1])) == (250_001, kind, last)


def test_a_repeat_is_found_among_more_ids_than_memory_holds(upload, monkeypatch):
    monkeypatch.setattr(repeats, "HASHES_IN_MEMORY", 1000)
    assert "lines 7 and 250002 (1 repeat" in upload.refused(many_rows(250_000) + f"customer-{5:020},1\n")


def test_a_gzip_bomb_is_refused(upload):
    assert "1,000 bytes" in upload.refused(gzip.compress(b"a" * 10**6), TooLarge, max_bytes=1000)


def test_uploads_can_share_a_scratch_folder(tmp_path):
    def rows_stored(count):
        source = tmp_path / f"{count}.gz"
        source.write_bytes(gzip.compress(many_rows(count).encode()))
        return store_file(source, tmp_path / f"{count}.arrow", ReadOptions(), tmp_path / "scratch").rows

    counts = list(range(5000, 5008))
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(rows_stored, counts)) == counts


def test_fates_data_reads_as_the_csv_module_reads_it(upload, shared):
    files = sorted((shared / "fate" / "data").glob("*.csv"))
    assert files
    for path in files:
        rows = list(csv.reader(path.read_text().splitlines()))
        if tagged := path.name.startswith("tag_value"):
            assert "--no-header" in upload.refused(path.read_bytes())
        table = upload(path.read_bytes(), no_header=tagged)
        assert tagged or table.column_names == rows.pop(0)
        assert not upload.notes
        for position, values in enumerate(zip(*rows, strict=True)):
            text = tagged or not position or values[0].isalpha()
            expected = list(values) if text else [float(v) if v else None for v in values]
            assert table.column(position).to_pylist() == expected, (path.name, position)
