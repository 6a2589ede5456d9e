import pytest


@pytest.mark.parametrize("separator", [",", " ", "\t"])
def test_rows_of_any_width_keep_their_entries_as_text(upload, separator):
    content = '\ufeff007,a:1,"b:2\r\n\r\n8\r\n9,1.50\r\n'.replace(",", separator)
    assert upload(content, ragged=True).to_pydict() == {
        "id": ["007", "8", "9"],
        "column_2": [f'a:1{separator}"b:2', None, "1.50"],
    }
    assert "differ in width" in upload.notes


def test_rows_of_one_width_are_read_as_usual(upload):
    content = 'a,1,"x,y"\nb,2,z\n'
    assert upload(content, ragged=True) == upload(content, no_header=True)


def test_rows_without_ids_are_numbered(upload):
    table = upload("title\n1 0:1 4:2\n0 3:1\n", ragged=True, no_id=True, skip_lines=1)
    assert table.to_pydict() == {"id": ["1", "2"], "column_1": ["1 0:1 4:2", "0 3:1"]}


def test_refusals_name_the_option_and_the_lines(upload):
    assert "--ragged" in upload.refused("a,x,y\nb,x\n", no_header=True)
    assert "1 and 3" in upload.refused("a,x,y\n\na,x\n", ragged=True)
    assert "empty" in upload.refused("\n", ragged=True)
