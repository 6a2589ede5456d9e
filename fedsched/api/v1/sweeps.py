"""Routes that start, show and stop sweeps."""

from flask import Response
from pydantic import BaseModel, Field

from fedsched.api.node import services
from fedsched.api.user_auth import list_of, options_of, respond, routes, user
from fedsched.operation.views.sweeps import SweepSummary, SweepView
from fedsched.scheduler.initiator.sweeps import NewSweep

blueprint = routes("sweeps")


class SweepPath(BaseModel):
    """Names a sweep."""

    sweep: str = Field(description="The id of any of its jobs, the start of one, or `last`.")


def _show(reference: str, notes: list[str]) -> Response:
    return respond(services().sweep_views.get(reference).model_copy(update={"notes": notes}))


@blueprint.post("/sweeps", responses={200: SweepView})
def start_sweep(body: NewSweep) -> Response:
    """Make a job for each setting. The reply comes once the parties have answered for the first."""
    return _show(*services().sweeps.start(body, options_of(body), user()))


@blueprint.get("/sweeps", responses={200: list_of(SweepSummary)})
def list_sweeps() -> Response:
    """The newest 100 sweeps that this party has started or agreed to."""
    return respond(services().sweep_views.newest())


@blueprint.get("/sweeps/<sweep>", responses={200: SweepView})
def get_sweep(path: SweepPath) -> Response:
    """A sweep, with its jobs from best to worst."""
    return _show(path.sweep, [])


@blueprint.post("/sweeps/<sweep>/stop", responses={200: SweepView})
def stop_sweep(path: SweepPath) -> Response:
    """Stop a sweep's live jobs, and start no more. Any member can."""
    return _show(*services().sweeps.stop(path.sweep, user()))
