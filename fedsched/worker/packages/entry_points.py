"""The adapter for a package whose entry points name its components."""

from importlib.metadata import EntryPoint
from pathlib import Path
from types import ModuleType

from fedsched.worker.catalog.discovery import not_built_in
from fedsched.worker.packages.project import GROUP, Project
from fedsched.worker.task.component import Component


def load(folder: Path, project: Project) -> list[Component]:
    components = []
    for name, value in project.entry_points.items():
        target = EntryPoint(name, value, GROUP).load()
        if not (found := not_built_in(vars(target).values() if isinstance(target, ModuleType) else [target])):
            raise TypeError(f"entry point {name} names neither a component nor a module that has one")
        components += found
    return components
