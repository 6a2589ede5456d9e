"""Routes that turn the API for FATE's clients on and off."""

from flask import Response

from fedsched.api.node import services
from fedsched.api.user_auth import respond, routes
from fedsched.operation import flow

blueprint = routes("flow")


@blueprint.get("/flow", responses={200: flow.FlowStatus})
def flow_status() -> Response:
    """Whether FATE's clients are served under /v1."""
    return respond(flow.status(services().store))


@blueprint.put("/flow", responses={200: flow.Credentials})
def enable_flow() -> Response:
    """Serve FATE's clients, and give the key that they sign with. It stays the same until it is disabled."""
    response = respond(flow.enable(services().store))
    response.cache_control.no_store = True
    return response


@blueprint.delete("/flow", responses={200: flow.FlowStatus})
def disable_flow() -> Response:
    """Stop serving FATE's clients, and forget their key. Their jobs go on."""
    flow.disable(services().store)
    return respond(flow.status(services().store))
