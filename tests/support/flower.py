"""Installs Flower apps at several parties, and writes jobs for them."""

import os
import shutil
from pathlib import Path

EXAMPLES = Path(__file__).parents[2] / "examples"


def app(folder, name, source, config="", needs="flwr>=1.42"):
    """An app of one module, whose `server` and `client` are its two halves."""
    folder.mkdir(parents=True)
    (folder / "app.py").write_text(source)
    (folder / "pyproject.toml").write_text(
        f'[project]\nname = "{name}"\nversion = "1.0"\ndependencies = ["{needs}"]\n'
        '[tool.flwr.app.components]\nserverapp = "app:server"\nclientapp = "app:client"\n'
        f"[tool.flwr.app.config]\n{config}"
    )
    return folder


def add_everywhere(parties, folder):
    """Only the first party installs the dependencies. The others get links to its files, which saves most of the time."""
    first, *others = parties
    first.client.add_package(folder)
    for party in others:
        for source in first.home.root.glob("data/packages/environments/*"):
            if not (target := party.home.root / source.relative_to(first.home.root)).exists():
                shutil.copytree(source, target, copy_function=os.link)
        party.client.add_package(folder)


def job(uses, clients, config=None, server="9999"):
    return {
        "parties": {"server": server, "client": list(clients)},
        "steps": {"train": {"uses": uses, "with": config or {}}},
    }
