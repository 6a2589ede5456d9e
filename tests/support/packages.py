"""Writes packages, and wheels for them to depend on."""

import json
import textwrap
import zipfile

import pytest

from fedsched.worker.packages import sandbox

needs_sandbox = pytest.mark.skipif(bool(_problem := sandbox.problem()), reason=f"no sandbox: {_problem}")


def package(folder, source, name="shared", dependencies=(), **files):
    """The components in `source` are the package's."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "pyproject.toml").write_text(
        f'[project]\nname = "{name}"\nversion = "1.0"\ndependencies = {json.dumps(list(dependencies))}\n'
        '[project.entry-points."fedsched.components"]\nall = "steps"\n'
    )
    (folder / "steps.py").write_text("from fedsched import TableName, component\n" + textwrap.dedent(source))
    for file, text in files.items():
        (folder / file).write_text(text)
    return folder


def wheel(folder, name, version, source=""):
    folder.mkdir(exist_ok=True)
    about = f"{name}-{version}.dist-info"
    with zipfile.ZipFile(folder / f"{name}-{version}-py3-none-any.whl", "w") as archive:
        archive.writestr(f"{name}.py", f"VERSION = {version!r}\n{source}")
        archive.writestr(f"{about}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
        archive.writestr(f"{about}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        archive.writestr(f"{about}/RECORD", "")
