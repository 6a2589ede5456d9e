"""Installs a package's dependencies, and finds the libraries that the server lends to it.

A task imports from its package's environment first, and then from the server's own copy of fedsched and of the few
libraries that a task's runtime needs. So a package without dependencies needs no index, and one that brings its own
NumPy or pydantic runs the runtime on that. Nothing else of the server's environment can be imported.
"""

import errno
import hashlib
import importlib.metadata
import os
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import uv

import fedsched
from fedsched.core.errors import Invalid
from fedsched.worker.packages.project import Project, is_from_index

# What a task's runtime imports, with the versions that it works with.
RUNTIME = {
    "numpy": ">=2.0",
    "pyarrow": ">=21",
    "pydantic": ">=2.11,<3",
    "cloudpickle": ">=3",
    "cryptography": ">=44",
    "gmpy2": ">=2.2",
    "psutil": ">=5.9",
    "threadpoolctl": ">=3.5",
}
_NEEDED_BY_THOSE = ("pydantic-core", "annotated-types", "typing-extensions", "typing-inspection", "cffi")
# Wheels fit one Python on one kind of machine, and a party's nodes may differ.
PLATFORM = f"{sys.implementation.cache_tag}-{sysconfig.get_platform()}"

Say = Callable[[str], None]


@cache
def lent() -> dict[str, Path]:
    """The server's folders and files that a package may import from, by name."""
    found = {"fedsched": Path(fedsched.__file__).parent}
    for distribution in map(importlib.metadata.distribution, [*RUNTIME, *_NEEDED_BY_THOSE]):
        tops = {file.parts[0] for file in distribution.files or ()} - {"..", "__pycache__"}
        found |= {top: Path(str(distribution.locate_file(top))) for top in sorted(tops)}
    return found


def wanted(project: Project) -> list[str]:
    """A package may name fedsched, for its author's editor. It gets the server's."""
    return [each for each in project.dependencies if not _names_fedsched(each.lower())]


def _names_fedsched(dependency: str) -> bool:
    return dependency.startswith("fedsched") and dependency[8:9] in " [(<>=!~;"


def name_for(project: Project) -> str:
    return hashlib.sha256(repr((sorted(wanted(project)), project.constraints)).encode()).hexdigest()[:32]


def pinned(folder: Path) -> list[str]:
    """These go to the installer again after a restore, and a wheel can bring metadata of any wording."""
    found = map(importlib.metadata.Distribution.at, folder.glob("*.dist-info"))
    return sorted(filter(is_from_index, (f"{each.name}=={each.version}" for each in found)))


@contextmanager
def building(folder: Path, scratch: Path) -> Iterator[Path]:
    """Yields an empty folder, which then becomes `folder`, unless another thread or node was quicker."""
    scratch.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=scratch) as parent:
        (draft := Path(parent, "draft")).mkdir()
        yield draft
        folder.parent.mkdir(parents=True, exist_ok=True)
        try:
            draft.rename(folder)
        except OSError as error:
            if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
                raise


def discard(folder: Path, scratch: Path) -> None:
    """Moves it away first, so that neither another node nor a restart finds a part of it and takes that for whole."""
    scratch.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=scratch) as parent, suppress(FileNotFoundError):
        folder.rename(Path(parent, "gone"))


def install(project: Project, requirements: Sequence[str], draft: Path, say: Say) -> None:
    """Unpacks wheels into a draft from `building`. Nothing is built, so none of their code runs."""
    if not requirements:
        return
    say(f"Installing {', '.join(requirements)}.")
    work = draft.parent
    limits = [*(name + versions for name, versions in RUNTIME.items()), *project.constraints]
    (work / "requirements.txt").write_text("\n".join(requirements))
    (work / "constraints.txt").write_text("\n".join(limits))
    command = [uv.find_uv_bin(), "pip", "install", "--python", sys.executable, "--target", str(draft)]
    command += ["--only-binary", ":all:", "--compile-bytecode", "--color", "never"]
    command += ["-r", "requirements.txt", "-c", "constraints.txt"]
    variables = {"UV_CACHE_DIR": str(work / "cache"), "UV_SYSTEM_CERTS": "1"}
    variables |= {name: value for name, value in os.environ.items() if not name.startswith("FEDSCHED_")}
    said = []
    with subprocess.Popen(
        command,
        cwd=work,
        env=variables,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    ) as process:
        for line in process.stdout or ():
            if (text := line.strip()) and not text.startswith("Using "):
                said.append(text)
                say(text)
    if process.returncode:
        raise Invalid(
            f"The dependencies of package {project.name} cannot be installed: {' '.join(said)[-1500:]}",
            f"Each needs a wheel on the party's index, and must agree with {', '.join(limits)}.",
        )
