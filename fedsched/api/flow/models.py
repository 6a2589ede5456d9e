"""`flow model`: deploying, and what a prediction needs."""

from typing import Any

from flask import Response, g
from pydantic import AliasChoices, Field

from fedsched.api.flow.auth import Request, Word, asked, document, reply
from fedsched.api.flow.records import Record, bare_conf, prefixed, roles_of, times
from fedsched.api.node import services
from fedsched.core.errors import Invalid, NotFound
from fedsched.core.spec.spec import JobSpec
from fedsched.core.units import rfc3339
from fedsched.db.models import SavedModel
from fedsched.fate import deployment
from fedsched.fate.modules.tables import READER
from fedsched.operation import flow
from fedsched.operation.files import measure


class Model(Request):
    """Names a model."""

    model_id: Word | None = None
    model_version: Word
    filename: Word | None = None


class Deploy(Model):
    """A model to deploy, and the steps that predict."""

    cpn_list: list[Word] = Field(default=[])
    dsl: str | dict[str, Any] | None = Field(
        default=None, validation_alias=AliasChoices("predict_dsl", "dsl")
    )
    components_checkpoint: dict[str, Any] = Field(default={})


class Query(Model):
    """A model to describe, and which fields to give."""

    role: Word | None = None
    party_id: Word | None = None
    query_filters: list[Word] = Field(default=[])


def _trained(model: SavedModel) -> JobSpec:
    return services().jobs.parse(model.spec).spec


def _train_dsl(model: SavedModel) -> Record:
    if (kept := flow.files(services().store, model.job_id)) is not None:
        return dict(kept.dsl)
    return deployment.dsl_of(_trained(model), services().preflight.refresh().components, model.fitted)


def _derived_dsl(model: SavedModel, listed: list[str]) -> Record:
    steps = listed or deployment.default_steps(_trained(model), services().preflight.refresh().components)
    return deployment.predict_dsl(_train_dsl(model), steps)


def deploy() -> Response:
    wanted = asked(Deploy)
    model, earlier = services().models.find_deployed(wanted.model_version, wanted.model_id)
    if earlier is not None:
        raise Invalid(
            f"Version {earlier.version} is deployed already.", f"Deploy the trained one, {model.version}."
        )
    if wanted.components_checkpoint:
        raise Invalid("Deploying a checkpoint is not supported.", "Deploy the finished model.")
    trained = _trained(model)
    dsl = deployment.checked_dsl(wanted.dsl, trained) if wanted.dsl else _derived_dsl(model, wanted.cpn_list)
    made = services().models.deploy(model, dsl)
    done = {"retcode": 0, "retmsg": "The party's share is checked when a prediction is submitted."}
    return reply(
        {
            "model_id": model.model_id,
            "model_version": made.version,
            **{role: dict.fromkeys(members, 0) for role, members in trained.parties.items()},
            "detail": {role: dict.fromkeys(members, done) for role, members in trained.parties.items()},
        }
    )


def _for_prediction() -> tuple[Model, SavedModel, Record]:
    g.sends_file = True
    wanted = asked(Model)
    model, deployed = services().models.find_deployed(wanted.model_version, wanted.model_id)
    return wanted, model, deployed.dsl if deployed else _derived_dsl(model, [])


def predict_dsl() -> Response:
    wanted, _, dsl = _for_prediction()
    return document(dsl, wanted.filename)


def predict_conf() -> Response:
    wanted, model, dsl = _for_prediction()
    trained = _trained(model)
    readers = [name for name, step in dsl["components"].items() if step["module"] == READER.name]
    tables = {
        name: {"table": {"name": f"name_to_be_filled_{n}", "namespace": f"namespace_to_be_filled_{n}"}}
        for n, name in enumerate(readers)
    }
    by_role = {
        role: {str(position): tables for position in range(len(members))}
        for role, members in trained.parties.items()
        if role in READER.roles
    }
    settings = {"job_type": "predict", "model_id": model.model_id, "model_version": wanted.model_version}
    conf = {"job_parameters": {"common": settings}, "component_parameters": {"role": by_role}}
    return document(bare_conf(trained, services().store.party_id) | conf, wanted.filename)


def query() -> Response:
    wanted, store = asked(Query), services().store
    model, deployed = services().models.find_deployed(wanted.model_version, wanted.model_id)
    parties = _trained(model).parties
    parent = {"parent_model_id": model.model_id, "parent_model_version": model.version}
    record = {
        "model_id": model.model_id,
        "model_version": (deployed or model).version,
        "job_id": model.job_id,
        "party_id": store.party_id,
        "roles": roles_of(parties),
        "parent": deployed is None,
        "parent_info": parent if deployed else {},
        "size": -(-measure(store.data.model(model.version))[1] // 1024),
        "loaded_times": 0,
        "train_dsl": _train_dsl(model),
        "inference_dsl": deployed.dsl if deployed else {},
        **times(create=rfc3339((deployed or model).created_ms)),
    }
    records = [
        {**record, "role": role}
        for role, members in parties.items()
        if store.party_id in members
        and wanted.role in (None, role)
        and wanted.party_id in (None, store.party_id)
    ]
    if not records:
        raise NotFound(
            f"Party {store.party_id} holds only its own share of the model.", "Ask the other party."
        )
    keys = wanted.query_filters or list(records[0])
    return reply([prefixed({key: each[key] for key in keys if key in each}) for each in records])
