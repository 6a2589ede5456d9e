"""Makes an app's run config from the job's parameters, and its node config from the site's own file."""

import json
import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fedsched.core.errors import StepError, suggest
from fedsched.core.spec.catalog import ParameterFault
from fedsched.worker.task.component import BadParameters
from fedsched.worker.task.context import Context

NODE_CONFIG = "node-config.toml"


def flattened(groups: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Flower joins the keys of nested groups with dots."""
    flat: dict[str, Any] = {}
    for key, value in groups.items():
        flat |= flattened(value, f"{prefix}{key}.") if isinstance(value, dict) else {f"{prefix}{key}": value}
    return flat


def run_config(defaults: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """Raises BadParameters with every fault."""
    values, faults = flattened(given), []
    for key, value in values.items():
        path = (key,) if key in given else tuple(key.split("."))
        if key not in defaults:
            hint = suggest(key, defaults, "keys")
            faults.append(ParameterFault(path, f"The app's run config has no key {key!r}.", hint))
        # Where the default is text, any single value will do: apps write "" or "none" for a number that is not set.
        elif not _kind(value) or _kind(defaults[key]) not in ("text", _kind(value)):
            faults.append(
                ParameterFault(path, f"Key {key!r} of the run config must be {_kind(defaults[key])}.")
            )
    if faults:
        raise BadParameters(faults)
    return {**defaults, **values}


def _kind(value: Any) -> str | None:
    return {bool: "true or false", int: "a number", float: "a number", str: "text"}.get(type(value))


def node_config(ctx: Context) -> dict[str, Any]:
    """A client's place among those present, and over that each `node-config.toml` that `--read` opens."""
    config: dict[str, Any] = {"party-id": ctx.party_id}
    if ctx.role == "client":
        clients = ctx.parties["client"]
        config |= {"partition-id": clients.index(ctx.party_id), "num-partitions": len(clients)}
    for path in map(Path, json.loads(os.environ["FEDSCHED_READ"])):
        if (file := path if path.name == NODE_CONFIG else path / NODE_CONFIG).is_file():
            try:
                config |= flattened(tomllib.loads(file.read_text(encoding="utf-8-sig")))
            except ValueError as error:
                print(f"{file}: {error}")
                raise StepError(f"Its {NODE_CONFIG} is not valid TOML. The task's log says where.") from None
    return config
