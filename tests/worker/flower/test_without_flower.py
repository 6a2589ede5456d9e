"""What can be checked of Flower apps without installing Flower."""

import pyarrow as pa
import pytest

from fedsched import Invalid
from fedsched.client.files import unpack
from fedsched.worker.flower import config, files
from fedsched.worker.packages import project
from fedsched.worker.task.component import BadParameters


@pytest.mark.parametrize(
    ("listed", "installed"),
    [
        (["flwr[simulation]>=1.20", "numpy"], ["flwr>=1.20", "numpy"]),
        (["flwr-datasets"], ["flwr-datasets", "flwr"]),
    ],
)
def test_an_app_gets_a_bounded_flower_without_ray(listed, installed):
    read = project.read(f'[project]\nname = "a"\ndependencies = {listed}\n[tool.flwr.app]'.encode())
    assert (read.dependencies, read.constraints) == (installed, (project.FLOWER,))


@pytest.mark.parametrize("given", [{"on": "false"}, {"on": 1}, {"a.b": None}, {"name": [1]}, {"a": 1}])
def test_a_value_of_another_kind_is_refused(given):
    with pytest.raises(BadParameters):
        config.run_config({"on": True, "a.b": 1, "name": ""}, given)


def test_written_files_come_back_whole_and_links_are_left_out(tmp_path):
    (work := tmp_path / "work").mkdir()
    contents = {"empty": b"", "large": b"ab" * files.PIECE_BYTES + b"c"}
    for name, content in contents.items():
        (work / name).write_bytes(content)
    (work / "link").symlink_to("large")
    assert {
        file.name: file.read_bytes() for file in unpack(files.written_in(work), tmp_path / "out")
    } == contents


@pytest.mark.parametrize("path", ["../beside", "{}/beside", "", "a\0"])
def test_no_file_is_written_outside_the_folder(tmp_path, path):
    table = pa.table({"path": ["first", path.format(tmp_path)], "content": [b"", b""]})
    with pytest.raises(Invalid, match="would lie outside"):
        unpack(table, tmp_path / "out")
    assert list(tmp_path.iterdir()) == []


def test_an_apps_file_replaces_none_of_the_users(tmp_path):
    (tmp_path / ".bashrc").write_text("mine")
    with pytest.raises(Invalid, match="already has a file"):
        unpack(pa.table({"path": ["first", ".bashrc"], "content": [b"", b"theirs"]}), tmp_path)
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {".bashrc": "mine"}
