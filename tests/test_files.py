import pytest

from fedsched.files import link_or_copy, replacing


def test_a_failed_write_leaves_the_old_file_and_no_draft(tmp_path):
    (file := tmp_path / "file").write_text("old")
    with pytest.raises(KeyboardInterrupt), replacing(file) as draft:
        draft.write_text("half")
        raise KeyboardInterrupt
    assert [each.read_text() for each in tmp_path.iterdir()] == ["old"]


def test_a_private_file_is_private_from_its_first_byte(tmp_path):
    with replacing(file := tmp_path / "new" / "key", mkdir=True, private=True, durable=True) as draft:
        assert (draft.stat().st_mode & 0o777, file.exists()) == (0o600, False)
        draft.write_text("secret")
    assert (file.stat().st_mode & 0o777, file.read_text()) == (0o600, "secret")


def test_a_file_replaced_by_a_link_to_itself_leaves_no_draft(tmp_path):
    (file := tmp_path / "file").write_text("same")
    with replacing(file) as draft:
        assert link_or_copy(file, draft)
    assert list(tmp_path.iterdir()) == [file]
