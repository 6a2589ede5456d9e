"""What a package's folder and archive may hold, and what its digest covers."""

import base64
import io
import stat
import zipfile

import pytest

from fedsched import Invalid, TooLarge
from fedsched.client.areas.packages import _packed
from fedsched.core.package_limits import BYTES_MAX
from fedsched.worker.packages import environments, sandbox
from fedsched.worker.packages.archive import Contents, unpack
from tests.support.packages import package


def read(folder):
    return unpack(base64.b64decode(_packed(folder)))


def test_the_digest_covers_every_files_name_and_content_but_no_cache(tmp_path):
    digests = [read(package(tmp_path, "")).digest]
    (tmp_path / "__pycache__").mkdir()
    (tmp_path / "__pycache__/steps.pyc").write_text("cached")
    assert read(tmp_path).digest == digests[0]
    for change in (
        lambda: (tmp_path / ".hidden").write_text("1"),
        lambda: (tmp_path / ".hidden").write_text("2"),
        lambda: (tmp_path / ".hidden").rename(tmp_path / "weights.bin"),
    ):
        change()
        digests.append(read(tmp_path).digest)
    assert len(set(digests)) == 4


@pytest.mark.parametrize(
    "path", ["../a.py", "/a.py", "a/../../b", "a\\b", "a//b", "__pycache__/a.pyc", ".git/config", "a\x1b[2J"]
)
def test_an_odd_path_is_refused(path):
    with pytest.raises(Invalid, match="not a plain file inside its folder"):
        unpack(Contents({path: b""}).packed())


def test_a_link_is_refused_in_a_folder_and_in_an_archive(tmp_path):
    (package(tmp_path, "") / "link").symlink_to(tmp_path / "steps.py")
    with pytest.raises(Invalid, match="could lead out of the package"):
        read(tmp_path)
    (member := zipfile.ZipInfo("link")).external_attr = stat.S_IFLNK << 16
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        archive.writestr(member, "steps.py")
    with pytest.raises(Invalid, match="not a plain file"):
        unpack(content.getvalue())


def test_the_limit_counts_unpacked_bytes():
    with pytest.raises(TooLarge):
        unpack(Contents({"zeros": bytes(BYTES_MAX + 1)}).packed())


@pytest.mark.parametrize(
    "dependency",
    [
        "a @ file:///tmp/a.whl",
        "./a",
        "--index-url x",
        "a\n-e .",
        "a/b",
        "a.tar.gz",
        "a; os_name != 'a' --pre",
    ],
)
def test_a_dependency_comes_only_from_the_index(tmp_path, dependency):
    with pytest.raises(Invalid, match="not a name with versions"):
        _ = read(package(tmp_path, "", dependencies=[dependency])).project


def test_the_usual_forms_of_a_dependency_are_read(tmp_path):
    usual = ["a", "flwr[simulation]>=1.20,<2", "b == 1.*", "c (>=1)", "d>=1; python_version < '3.13'"]
    assert read(package(tmp_path, "", dependencies=usual)).project.dependencies == usual


def test_a_home_inside_a_system_folder_is_covered(tmp_path, monkeypatch):
    (home := tmp_path / "home").mkdir()
    monkeypatch.setattr("sys.base_prefix", str(tmp_path))
    words = sandbox.command({}, {}, [home, home / "token"])
    assert words[words.index("--tmpfs") + 1] == str(home)


@pytest.mark.parametrize("path", ["steps/__init__.pyc", "steps.abi3.so"])
def test_a_compiled_module_cannot_stand_in_for_the_source(path):
    with pytest.raises(Invalid, match="in place of the source"):
        unpack(Contents({"steps.py": b"", path: b""}).packed())


def test_a_wheels_metadata_cannot_give_options_to_the_next_installation(tmp_path):
    for file, name in [
        ("a.dist-info/METADATA", "a"),
        ("b.dist-info/METADATA", "-e . #"),
        ("c.egg-info/PKG-INFO", "c"),
    ]:
        (tmp_path / file).parent.mkdir()
        (tmp_path / file).write_text(f"Name: {name}\nVersion: 1.0\n")
    assert environments.pinned(tmp_path) == ["a==1.0"]
