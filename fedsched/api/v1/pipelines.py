"""Routes that store pipelines, list experiments and compare jobs."""

import json
from typing import Any

from flask import Response
from pydantic import BaseModel, Field

from fedsched.api.node import services
from fedsched.api.user_auth import Query, list_of, respond, routes
from fedsched.operation.data.pipelines import PipelineSummary, PipelineView
from fedsched.operation.views.experiments import Compared, ExperimentView

blueprint = routes("pipelines")


class NewPipeline(BaseModel):
    """A job file to store as a version of a pipeline."""

    job: str | dict[str, Any] = Field(description="A job file's text, or the same as an object.")
    job_file: str = Field(default="job", max_length=500)
    name: str | None = Field(default=None, description="Default: the job's name, or else the file's.")
    version: str | None = Field(default=None, description="Default: the next number.")


class PipelinePath(BaseModel):
    """Names a pipeline."""

    pipeline: str = Field(description="NAME or NAME@VERSION.")


class Comparison(Query):
    """The jobs to compare."""

    job: list[str] = Field(default=[], description="Repeatable.")
    experiment: str | None = Field(default=None, description="Adds all of its jobs.")


@blueprint.get("/pipelines", responses={200: list_of(PipelineSummary)})
def list_pipelines() -> Response:
    """Every version of every pipeline."""
    return respond(services().pipelines.all())


@blueprint.post("/pipelines", responses={200: PipelineView})
def upload_pipeline(body: NewPipeline) -> Response:
    """Store a job file as a new version of a pipeline."""
    source = body.job if isinstance(body.job, str) else json.dumps(body.job, indent=2)
    return respond(services().pipelines.upload(source, body.job_file, body.name, body.version))


@blueprint.get("/pipelines/<pipeline>", responses={200: PipelineView})
def show_pipeline(path: PipelinePath) -> Response:
    """A version of a pipeline; by default the newest."""
    return respond(services().pipelines.show(path.pipeline))


@blueprint.delete("/pipelines/<pipeline>", responses={200: list_of(PipelineSummary)})
def delete_pipeline(path: PipelinePath) -> Response:
    """Delete a version of a pipeline; by default all."""
    return respond(services().pipelines.delete(path.pipeline))


@blueprint.get("/experiments", responses={200: list_of(ExperimentView)})
def list_experiments() -> Response:
    """Experiments, the one with the newest job first."""
    return respond(services().experiments.all())


@blueprint.get("/comparison", responses={200: list_of(Compared)})
def compare_jobs(query: Comparison) -> Response:
    """Jobs' differing parameters and their metrics."""
    return respond(services().experiments.compare(query.job, query.experiment))


@blueprint.post("/comparison", responses={200: list_of(Compared)})
def compare_many_jobs(body: Comparison) -> Response:
    """The same, for more ids than an address can hold. It changes nothing."""
    return respond(services().experiments.compare(body.job, body.experiment))
