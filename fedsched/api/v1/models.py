"""This party's shares of trained models."""

import tempfile

from flask import Response, send_file
from pydantic import BaseModel, Field, RootModel

from fedsched.api.node import body_chunks, party
from fedsched.api.user_auth import respond, routes
from fedsched.api.v1.jobs import submit
from fedsched.operation.data.models import ModelView
from fedsched.operation.views.jobs import JobView

blueprint = routes("models")


class ModelPath(BaseModel):
    model: str = Field(description="A model's version, or a job for its newest model.")


class Prediction(BaseModel):
    tables: list[str] = Field(
        default=[], description="[PARTY=]NAMESPACE/NAME. A party left out uses its training table."
    )


@blueprint.get("/models", responses={200: RootModel[list[ModelView]]})
def list_models() -> Response:
    """Models, newest first."""
    return respond(party().models.all())


@blueprint.post("/models", responses={200: ModelView})
def import_model() -> Response:
    """Store this party's share of a model, from the archive in the body."""
    return respond(party().models.import_(body_chunks()))


@blueprint.get("/models/<model>", responses={200: ModelView})
def show_model(path: ModelPath) -> Response:
    """A model's parties and fitted steps."""
    return respond(party().models.view(party().models.find(path.model)))


@blueprint.delete("/models/<model>", responses={200: ModelView})
def delete_model(path: ModelPath) -> Response:
    """Delete this party's share of a model that no live job needs."""
    return respond(party().housekeeping.delete_model(path.model))


@blueprint.get(
    "/models/<model>/archive",
    responses={200: {"description": "The archive.", "content": {"application/zip": {}}}},
)
def export_model(path: ModelPath) -> Response:
    """This party's share of a model, as one file."""
    model = party().models.find(path.model)
    archive = tempfile.TemporaryFile(dir=party().store.data.root)  # noqa: SIM115 - the response closes it.
    party().models.export(model, archive)
    archive.seek(0)
    return send_file(archive, mimetype="application/zip")


@blueprint.post("/models/<model>/predict", responses={200: JobView})
def predict(path: ModelPath, body: Prediction) -> Response:
    """Submit the job that replays a model's fitted steps on new tables."""
    return submit(lambda: party().drafter.prediction(path.model, body.tables))
