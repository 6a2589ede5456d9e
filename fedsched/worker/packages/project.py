"""Reads what a package's `pyproject.toml` declares, without running any of its code."""

import re
import tomllib
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, Field, ValidationError

from fedsched.core.errors import Invalid
from fedsched.core.protocol.encoding import first_problem

FILE = "pyproject.toml"
GROUP = "fedsched.components"
NAME_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9._-]{0,63}$"

# The adapter uses parts of Flower that are not public, so it takes only versions that it has been tested with.
FLOWER = "flwr>=1.42,<1.43"


class _Table(BaseModel):
    """The keys of `[project]` that are read."""

    name: str = Field(pattern=NAME_PATTERN)
    version: str = Field(default="", max_length=64)
    dependencies: list[str] = Field(default=[], max_length=500)
    dynamic: list[str] = []
    entry_points: dict[str, dict[str, str]] = Field(default={}, alias="entry-points")


@dataclass(frozen=True)
class Project:
    """A package's name and needs, and the adapter that makes its components.

    An adapter is a module of ours with `load(folder: Path, project: Project) -> list[Component]`. It is imported only
    inside the package's environment, with the package's code on the import path.
    """

    name: str
    version: str
    dependencies: list[str]
    entry_points: dict[str, str]
    document: dict[str, Any]  # The whole file.
    adapter: str
    constraints: tuple[str, ...]  # On the versions of its dependencies, for the adapter's sake.


def is_from_index(dependency: str) -> bool:
    """Whether it is a name, extras, versions and a marker. A URL, a file or an option would reach past the index."""
    found = re.fullmatch(
        r"([A-Za-z0-9][\w.-]*)(\[[\w., -]*\])? *([(<>=!~][\w.*+,()<>=!~ ]*)?(;(-?[\w.*+,()<>=!~ '\"])*)?",
        dependency,
        re.ASCII,
    )
    return bool(found and not re.search(r"(?i)\.(whl|zip|t[gbxl]z|tar(\.\w+)?)$", found[1]))


def read(content: bytes) -> Project:
    try:
        document = tomllib.loads(content.decode("utf-8-sig"))
        table = _Table.model_validate(document.get("project", {}))
    except (ValueError, RecursionError) as error:
        problem = f"in [project], {first_problem(error)}" if isinstance(error, ValidationError) else error
        raise Invalid(f"The package's {FILE} cannot be read: {problem}.", "Correct the file.") from None
    if "dependencies" in table.dynamic:
        raise Invalid(
            f"Package {table.name} has dynamic dependencies, and no package is built.",
            f"List them under `dependencies` in {FILE}.",
        )
    for dependency in table.dependencies:
        if not is_from_index(dependency):
            raise Invalid(
                f"Package {table.name} depends on {dependency[:200]!r}, which is not a name with versions.",
                "Dependencies come only from the party's package index, as in `scikit-learn>=1.6`.",
            )
    points = table.entry_points.get(GROUP, {})
    adapter, constraints = _kind(table, document)
    needs = _with_flower(table.dependencies) if FLOWER in constraints else table.dependencies
    return Project(table.name, table.version, needs, points, document, adapter, constraints)


def _with_flower(dependencies: list[str]) -> list[str]:
    """Flower's runtime gives an app `flwr` unasked. Its `simulation` extra is Ray, which no task would use."""
    needs = [re.sub(r"(?i)^flwr\[ *simulation *\]", "flwr", each) for each in dependencies]
    return needs if any(re.match(r"(?i)flwr(?![\w.-])", each) for each in needs) else [*needs, "flwr"]


def _kind(table: _Table, document: dict[str, Any]) -> tuple[str, tuple[str, ...]]:
    """The adapter for this kind of package, and its constraints."""
    if table.entry_points.get(GROUP):
        return "fedsched.worker.packages.entry_points", ()
    match document:
        case {"tool": {"flwr": {"app": dict()}}}:
            return "fedsched.worker.flower.adapter", (FLOWER,)
    raise Invalid(
        f"Package {table.name} names no component.",
        f'List them in {FILE} under [project.entry-points."{GROUP}"], as NAME = "MODULE:FUNCTION". '
        "A Flower app has [tool.flwr.app] instead.",
    )
