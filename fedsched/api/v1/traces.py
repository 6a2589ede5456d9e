"""Routes that give jobs' traces and profiles."""

from flask import Response
from pydantic import BaseModel, Field

from fedsched.api.node import services
from fedsched.api.user_auth import list_of, respond, routes
from fedsched.api.v1.jobs import JobPath
from fedsched.core.tracing.model import Profile, Trace
from fedsched.scheduler.sharing.traces import JOBS_AT_ONCE_MAX

blueprint = routes("traces")


class Wanted(BaseModel):
    """The jobs whose traces to give."""

    jobs: list[str] = Field(max_length=JOBS_AT_ONCE_MAX)


class NoTrace(BaseModel):
    """Why a job's trace cannot be given."""

    error: str
    hint: str


@blueprint.get("/jobs/<job>/trace", responses={200: Trace})
def job_trace(path: JobPath) -> Response:
    """The spans of every party that shows them, on this party's clock."""
    return Response(services().traces.text(path.job), mimetype="application/json")


@blueprint.get("/jobs/<job>/profile", responses={200: Profile})
def job_profile(path: JobPath) -> Response:
    """The critical path of the job's latest run, and how it divides."""
    return respond(services().traces.profile(path.job))


@blueprint.post("/traces", responses={200: list_of(Trace | NoTrace, "Trace")})
def many_traces(body: Wanted) -> Response:
    """Several jobs' traces, in the order asked for."""
    texts = (
        each if isinstance(each, str) else NoTrace(error=each.message, hint=each.hint).model_dump_json()
        for each in services().traces.texts(body.jobs)
    )
    return Response(f"[{','.join(texts)}]", mimetype="application/json")
