"""Finds the files of a folder that Python code can import, without running it."""

import ast
from collections.abc import Iterable, Iterator
from pathlib import Path

_IMPORTERS = ("import_module", "__import__")


def with_imports(files: Iterable[Path], folder: Path) -> list[Path]:
    """The files, and all that they import from the folder, directly or not, and inside functions too."""
    found = list(dict.fromkeys(files))
    for file in found:
        if file.suffix == ".py":
            found += sorted(set(_imported(file, folder)).difference(found))
    return found


def _imported(file: Path, folder: Path) -> Iterator[Path]:
    try:
        tree = ast.parse(file.read_bytes())
    except (SyntaxError, ValueError):
        return  # It cannot run, so it imports nothing.
    for node in ast.walk(tree):
        match node:
            case ast.Import(names):
                for alias in names:
                    yield from _modules(folder, alias.name)
            case ast.ImportFrom(module, names, level) if level <= len(file.parents):
                base = file.parents[level - 1] if level else folder
                for alias in names:
                    yield from _modules(base, f"{module}.{alias.name}" if module else alias.name)
            case ast.Call(ast.Name(called) | ast.Attribute(_, called), arguments) if called in _IMPORTERS:
                match arguments:
                    case [ast.Constant(str(name))]:
                        yield from _modules(folder, name)
                    case _:  # The name is known only when it runs.
                        yield from folder.rglob("*.py")


def _modules(base: Path, dotted: str) -> Iterator[Path]:
    """The files of a module and of the packages above it. `*` stands for every module of its package."""
    for part in filter(None, dotted.split(".")):
        files = base.glob("*.py") if part == "*" else [base / f"{part}.py", base / part / "__init__.py"]
        yield from filter(Path.is_file, files)
        base /= part
