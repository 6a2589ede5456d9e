"""Becoming a driver of a Ray cluster that is running already."""

import logging
import os
from collections.abc import Mapping

# Ray reads some of these as it is imported.
_SWITCHES = (
    ("RAY_USAGE_STATS_ENABLED", "0"),
    ("RAY_ENABLE_UV_RUN_RUNTIME_ENV", "0"),  # Under `uv run` it would ship the working directory.
    ("RAY_ENABLE_AUTO_CONNECT", "0"),  # A call without a connection would start a cluster.
    ("RAY_DISABLE_FAILURE_SIGNAL_HANDLER", "1"),  # It would print a stack into the log of a stopped task.
)
_OF_ONE_WORKER = ("RAY_JOB_ID", "RAY_RAYLET_PID")


def ray_variables() -> dict[str, str]:
    """This process's settings for Ray, such as those for TLS, to be handed to one that it starts."""
    return {k: v for k, v in os.environ.items() if k.startswith("RAY_") and k not in _OF_ONE_WORKER}


def join(address: str, variables: Mapping[str, str], node_ip: str | None = None) -> None:
    """`address` is HOST:PORT, which never makes Ray start a cluster.

    On the main thread Ray would take SIGTERM over, so call it on another.
    """
    os.environ.update({**variables, **dict(_SWITCHES)})
    import ray

    ray.init(
        address=address,
        include_dashboard=False,
        log_to_driver=False,
        logging_level=logging.ERROR,
        _node_ip_address=node_ip,
    )
