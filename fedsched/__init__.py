"""A federated job scheduler. The names listed here are the public Python interface; the rest is private."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from fedsched.core.errors import (
    Conflict,
    FedschedError,
    Forbidden,
    Invalid,
    NotFound,
    StepError,
    TooLarge,
    Unauthenticated,
    Unavailable,
)
from fedsched.core.versions import RELEASE as __version__

if TYPE_CHECKING:
    from fedsched.client import Client, Job, JobBuilder, JobFailed, Unreachable
    from fedsched.core.terms import Reveal, Terms
    from fedsched.worker.task.component import KeyLength, TableName, component
    from fedsched.worker.task.context import Context
    from fedsched.worker.task.terms import TaskTerms

__all__ = [
    "Client",
    "Conflict",
    "Context",
    "FedschedError",
    "Forbidden",
    "Invalid",
    "Job",
    "JobBuilder",
    "JobFailed",
    "KeyLength",
    "NotFound",
    "Reveal",
    "StepError",
    "TableName",
    "TaskTerms",
    "Terms",
    "TooLarge",
    "Unauthenticated",
    "Unavailable",
    "Unreachable",
    "__version__",
    "component",
]

# Loaded on first use, so that a client command never pays for NumPy and a task never for requests.
_MODULES = {
    **dict.fromkeys(("Client", "Job", "JobBuilder", "JobFailed", "Unreachable"), "fedsched.client"),
    **dict.fromkeys(("Reveal", "Terms"), "fedsched.core.terms"),
    "Context": "fedsched.worker.task.context",
    "KeyLength": "fedsched.worker.task.component",
    "TableName": "fedsched.worker.task.component",
    "TaskTerms": "fedsched.worker.task.terms",
    "component": "fedsched.worker.task.component",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'fedsched' has no attribute {name!r}")
    return getattr(import_module(_MODULES[name]), name)
