"""A federated job scheduler. The names listed here are the public Python interface; the rest is private."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from fedsched.core.errors import FedschedError, StepError
from fedsched.core.versions import RELEASE as __version__

if TYPE_CHECKING:
    from fedsched.client import Client, Job, JobBuilder, JobFailed, Unreachable
    from fedsched.worker.component import KeyLength, TableName, component
    from fedsched.worker.context import Context

__all__ = [
    "Client",
    "Context",
    "FedschedError",
    "Job",
    "JobBuilder",
    "JobFailed",
    "KeyLength",
    "StepError",
    "TableName",
    "Unreachable",
    "__version__",
    "component",
]

# Loaded on first use, so that a client command never pays for NumPy and a task never for requests.
_HOMES = {
    "Client": "fedsched.client",
    "Job": "fedsched.client",
    "JobBuilder": "fedsched.client",
    "JobFailed": "fedsched.client",
    "Unreachable": "fedsched.client",
    "Context": "fedsched.worker.context",
    "KeyLength": "fedsched.worker.component",
    "TableName": "fedsched.worker.component",
    "component": "fedsched.worker.component",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'fedsched' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
