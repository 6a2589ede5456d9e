"""Routes that add, list, pause, resume, remove and run schedules."""

from flask import Response
from pydantic import BaseModel, Field

from fedsched.api.node import services
from fedsched.api.user_auth import list_of, options_of, respond, routes, user
from fedsched.api.v1.jobs import show
from fedsched.operation import schedules
from fedsched.operation.schedules import NewSchedule, ScheduleHistory, ScheduleView, Work
from fedsched.operation.views.jobs import JobView

blueprint = routes("schedules")


class SchedulePath(BaseModel):
    """Names a schedule."""

    name: str


class ExtraFiring(BaseModel):
    """What to fire a schedule for."""

    at: str | None = Field(
        default=None, description="A time, in the schedule's zone unless it says, or a duration ago."
    )
    table: str | None = Field(default=None, description="By default the newest that matches `on_upload`.")


def _check_terms(name: str) -> None:
    """Whoever sets off a schedule's jobs must be able to give their terms."""
    options_of(Work(**schedules.require(services().store, name).work))


@blueprint.get("/schedules", responses={200: list_of(ScheduleView)})
def list_schedules() -> Response:
    """The schedules, by name."""
    return respond(schedules.listed(services().store))


@blueprint.post("/schedules", responses={200: ScheduleHistory})
def add_schedule(body: NewSchedule) -> Response:
    """Add a schedule, whose jobs are the caller's."""
    options_of(body)
    return respond(services().firings.add(body, user()))


@blueprint.get("/schedules/<name>", responses={200: ScheduleHistory})
def show_schedule(path: SchedulePath) -> Response:
    """A schedule, with its last firings."""
    return respond(schedules.show(services().store, path.name))


@blueprint.post("/schedules/<name>/pause", responses={200: ScheduleHistory})
def pause_schedule(path: SchedulePath) -> Response:
    """Stop a schedule from firing. A live job of it goes on."""
    return respond(schedules.pause(services().store, path.name, user()))


@blueprint.post("/schedules/<name>/resume", responses={200: ScheduleHistory})
def resume_schedule(path: SchedulePath) -> Response:
    """Let a schedule fire from now on. If its user's token was revoked, it becomes the caller's."""
    _check_terms(path.name)
    return respond(schedules.resume(services().store, path.name, user()))


@blueprint.post("/schedules/<name>/run", responses={200: JobView})
def run_schedule(path: SchedulePath, body: ExtraFiring) -> Response:
    """Fire a schedule once more. While its last job is live, the firing is skipped, with status 409."""
    _check_terms(path.name)
    return show(*services().firings.run(path.name, body.at, body.table, user()))


@blueprint.delete("/schedules/<name>", responses={200: ScheduleHistory})
def remove_schedule(path: SchedulePath) -> Response:
    """Remove a schedule. Its jobs stay."""
    return respond(schedules.remove(services().store, path.name))
