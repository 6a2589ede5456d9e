"""The adapter for a package that is a Flower app: one component, with the roles `server` and `client`."""

import hashlib
import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from flwr.app import Context as FlowerContext
from flwr.app import RecordDict
from flwr.clientapp import ClientApp
from flwr.common.constant import SUPERLINK_NODE_ID
from flwr.serverapp import ServerApp
from flwr.supercore.logger import update_console_handler
from flwr.supercore.object_ref import load_app
from flwr.supercore.task_identity import TaskIdentity

from fedsched.core.errors import StepError
from fedsched.core.spec.catalog import ComponentInfo, ParameterInfo
from fedsched.worker.flower import config, files, strategies
from fedsched.worker.flower.grid import StepGrid
from fedsched.worker.flower.messages import CLIENT, SERVER
from fedsched.worker.flower.node import Node
from fedsched.worker.packages.project import Project
from fedsched.worker.task.component import Component
from fedsched.worker.task.context import Context


def load(folder: Path, project: Project) -> list[Component]:
    # Before the app is imported, which may note its working folder. Libraries' caches go to the home folder.
    (work := Path.home() / "work").mkdir()
    os.chdir(work)
    update_console_handler(colored=False)
    return [FlowerApp(folder, project, work)]


class FlowerApp(Component):
    """A Flower app, whose parameters are the keys of its run config. It declares nothing of what it reveals."""

    def __init__(self, folder: Path, project: Project, work: Path) -> None:
        app = project.document["tool"]["flwr"]["app"]
        self._server = _load(folder, app, "serverapp", ServerApp)
        self._client = _load(folder, app, "clientapp", ClientApp)
        self._defaults = config.flattened(app.get("config", {}))
        self._work = work
        declared = ComponentInfo(
            name=project.name.replace(".", "-"),
            digest="",
            doc=str(project.document["project"].get("description") or "A Flower app."),
            inputs=("data",),
            outputs=("files",),
            roles=(SERVER, CLIENT),
            required_roles=(SERVER, CLIENT),
            optional=(CLIENT,),
            talks=((SERVER, CLIENT),),
            in_prediction=False,
            parameters=tuple(
                ParameterInfo(key, type(value).__name__, required=False, default=value)
                for key, value in self._defaults.items()
            ),
        )
        super().__init__(self._run, declared, None)

    def describe(self, digest: str) -> ComponentInfo:
        return replace(self.declared, digest=digest)

    def bind(self, given: Mapping[str, Any], role: str = "") -> dict[str, Any]:
        return {"run_config": config.run_config(self._defaults, given)}

    def _run(self, ctx: Context, run_config: dict[str, Any]) -> None:
        if len(ctx.parties[SERVER]) > 1:
            raise StepError("A Flower app has one server. Give the role `server` to one party.")
        node_config = config.node_config(ctx)
        if (table := ctx.input("data")) is not None:
            if ctx.role == CLIENT:
                ctx.terms.require_rows(table.num_rows, "The table")
            node_config["data-path"] = str(files.as_csv(table, Path.home() / "data.csv"))
        nodes = {_number(party_id): party_id for party_id in ctx.parties[CLIENT]}
        run_id = _number(ctx.job_id)
        node_id = SUPERLINK_NODE_ID if ctx.role == SERVER else _number(ctx.party_id)
        TaskIdentity.task_id, TaskIdentity.run_id, TaskIdentity.node_id = 1, run_id, node_id
        context = FlowerContext(run_id, node_id, node_config, RecordDict(), run_config)
        if ctx.role == SERVER:
            for number, party_id in nodes.items():
                print(f"Node {number} is party {party_id}.")
            strategies.attach(ctx)
            grid = StepGrid(ctx, run_id, nodes)
            try:
                self._server(grid, context)
            except SystemExit as ending:
                if ending.code not in (None, 0):
                    raise
            grid.end()
        else:
            Node(ctx, self._client, context).serve()
        ctx.output("files", files.written_in(self._work))


def _load(folder: Path, app: dict[str, Any], key: str, kind: type) -> Any:
    if not isinstance(reference := app.get("components", {}).get(key), str):
        raise ValueError(f'[tool.flwr.app.components] needs {key} = "MODULE:NAME"')
    if not isinstance(loaded := load_app(reference, ImportError, folder), kind):
        raise TypeError(f"{reference} is not a {kind.__name__}")
    return loaded


def _number(name: str) -> int:
    """A run's or a node's id, the same at every party. It fits 63 bits, and is above those that Flower reserves."""
    return 1 << 62 | int.from_bytes(hashlib.sha256(name.encode()).digest()[:7])
