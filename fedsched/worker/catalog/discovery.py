"""Importing components. Built-in ones are imported in the fork server, all others only in its children."""

import hashlib
import importlib
import importlib.metadata
import importlib.util
import os
import pkgutil
import sys
import traceback
from collections.abc import Iterable
from dataclasses import dataclass, field
from importlib.machinery import FileFinder, SourceFileLoader
from itertools import islice
from pathlib import Path
from types import CodeType, ModuleType

from fedsched.worker.catalog.imports import with_imports
from fedsched.worker.local.wire import Source
from fedsched.worker.task.component import Component

PACKAGE = ENTRY_POINT_GROUP = "fedsched.components"


@dataclass
class Found:
    """The components that a source holds, and what failed to load."""

    components: dict[str, Component] = field(default_factory=dict)
    broken: dict[str, str] = field(default_factory=dict)
    files: list[Path] = field(default_factory=list)  # The source that the digest covers.

    def add(self, candidates: Iterable[object]) -> None:
        for one in candidates:
            if isinstance(one, Component) and self.components.setdefault(one.declared.name, one) is not one:
                raise ValueError(f"two components are named {one.declared.name!r}")

    def digest(self) -> str:
        """It covers the imported files' names too, since two files may swap their content."""
        parts = sorted(
            hashlib.sha256(file.read_bytes()).digest() + (os.fsencode(file.name) if index else b"")
            for index, file in enumerate(dict.fromkeys(self.files))
        )
        return hashlib.sha256(b"".join(parts)).hexdigest()


def built_in() -> Found:
    found = Found()
    names = [PACKAGE]
    for name in names:
        try:
            module = importlib.import_module(name)
            names += (
                inner.name for inner in pkgutil.iter_modules(vars(module).get("__path__", []), f"{name}.")
            )
            found.files += _files([module])
            found.add(vars(module).values())
        except Exception as error:
            found.broken[name] = explain(error)
    return found


def entry_points() -> list[Source]:
    points = importlib.metadata.entry_points(group=ENTRY_POINT_GROUP)
    labelled = sorted((f"entry point {point.name} = {point.value}", point.value) for point in points)
    return [Source(label, entry_point=value) for label, value in labelled]


def load(source: Source) -> Found:
    """Raises whatever the user's code raises."""
    if source.file and source.file.suffix == ".toml":
        from fedsched.worker.catalog import programs

        program, files = programs.load(source.file)
        imported = (path for file in files for path in with_imports([file], file.parent))
        return Found({program.declared.name: program}, files=[*files, *imported])
    return _load_file(source.file) if source.file else _load_entry_point(source.entry_point)


def explain(error: BaseException, folder: Path | None = None) -> str:
    """For this party's own users, so it may hold the exception's text."""
    frames = [f for f in traceback.extract_tb(error.__traceback__) if folder in Path(f.filename).parents]
    where = f" at {Path(frames[-1].filename).name}, line {frames[-1].lineno}" if frames else ""
    return f"it raised {type(error).__name__}{where}: {error}"[:1000]


def _load_entry_point(value: str) -> Found:
    point = importlib.metadata.EntryPoint("", value, ENTRY_POINT_GROUP)
    target = point.load()
    package = point.module.partition(".")[0]
    found = Found(files=_files(m for name, m in list(sys.modules.items()) if name.split(".")[0] == package))
    for folder in vars(sys.modules[package]).get("__path__", ()):
        found.files += sorted(Path(folder).rglob("*.py"))
    found.add(not_built_in(vars(target).values()) if isinstance(target, ModuleType) else [target])
    if not found.components:
        raise TypeError("it names neither a component nor a module that has one")
    return found


class _FreshLoader(SourceFileLoader):
    """Loads a file without cached bytecode, which misses an edit of equal size within one second."""

    def get_code(self, fullname: str) -> CodeType:
        return self.source_to_code(self.get_data(self.path), self.path)


def make_importable(folder: Path) -> None:
    if str(folder) not in sys.path:
        # Last on the path, so that a user's `random.py` does not replace the standard one.
        sys.path.append(str(folder))
    sys.path_importer_cache[str(folder)] = FileFinder(str(folder), (_FreshLoader, [".py"]))


def _load_file(file: Path) -> Found:
    make_importable(folder := file.parent)
    name = file.stem.replace(".", "_")
    if name in sys.modules or getattr(importlib.util.find_spec(name), "origin", None) != str(file):
        name = f"_fedsched_component_{name}"
    count_before = len(sys.modules)
    loader = _FreshLoader(name, str(file))
    spec = importlib.util.spec_from_file_location(name, file, loader=loader)
    assert spec is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    loader.exec_module(module)

    # Only the newest are looked at: after a fork, touching an object copies its page.
    newest = list(islice(reversed(sys.modules.values()), max(0, len(sys.modules) - count_before)))
    found = Found(files=[file, *(path for path in _files(newest) if folder in path.parents)])
    # A component imported from a neighbouring file belongs to that file.
    neighbours = {p.stem for p in found.files if p.parent == folder and p != file and p.name[0] != "_"}
    found.add(one for one in not_built_in(vars(module).values()) if one.__module__ not in neighbours)
    found.files = with_imports(found.files, folder)
    return found


def not_built_in(values: Iterable[object]) -> list[Component]:
    return [v for v in values if isinstance(v, Component) and not v.__module__.startswith(f"{PACKAGE}.")]


def _files(modules: Iterable[object]) -> list[Path]:
    names = (vars(module).get("__file__") for module in modules if isinstance(module, ModuleType))
    return [Path(name) for name in names if name and Path(name).is_file()]
