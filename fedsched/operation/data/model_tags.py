"""Stores tags: names that each point to one version of a model, at this party only, until they are moved."""

import re

from fedsched.core.errors import Invalid, NotFound, suggest
from fedsched.db.models import Deployment, Job, ModelTag, SavedModel
from fedsched.db.prepared import distinct
from fedsched.operation.access import audit
from fedsched.operation.store import Store

# Without a dot, no tag can hide a version that is written JOB.RUN.
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}")
# A shorter name begins some id by chance, and is no mistake for it.
_ID_START_LENGTH = 6


def get(name: str) -> ModelTag | None:
    return ModelTag.get_or_none(ModelTag.name == name)


def names(version: str | None = None) -> list[str]:
    """The tags of one model, or of all."""
    query = ModelTag.select(ModelTag.name)
    return sorted(distinct(query if version is None else query.where(ModelTag.version == version)))


def require(store: Store, name: str) -> ModelTag:
    if (tag := get(name)) is None:
        hint = suggest(name[:100], names(), "tags", otherwise="Make one with `fedsched model tag JOB NAME`.")
        raise NotFound(f"Party {store.party_id} has no model tagged {name[:100]!r}.", hint)
    return tag


def put(store: Store, name: str, model: SavedModel) -> None:
    """Makes or moves a tag, inside a write transaction."""
    if (old := get(name)) is None:
        check_name(store, name)
    ModelTag.delete().where(ModelTag.name == name).execute()
    ModelTag.create(name=name, version=model.version, tagged_by=store.actor.get())
    audit.record(
        store, "model.tag", model.job_id, name=name, version=model.version, previous=old and old.version
    )


def remove(store: Store, name: str) -> None:
    """Inside a write transaction."""
    tag = require(store, name)
    tag.delete_instance()
    audit.record(store, "model.untag", name=name, version=tag.version)


def check_name(store: Store, name: str) -> None:
    if not _NAME.fullmatch(name):
        raise Invalid(
            f"{name[:80]!r} cannot be a model's tag.",
            "Use up to 64 letters, digits, '_' and '-', and begin with a letter or digit.",
        )
    end = f"{name}~" if len(name) >= _ID_START_LENGTH else name
    if name.casefold() == "last" or any(
        column.model.select().where(column.between(name, end)).exists()
        for column in (Job.job_id, SavedModel.job_id, Deployment.version)
    ):
        raise Invalid(
            f"{name!r} cannot be a model's tag: it already means a job or a model at party {store.party_id}.",
            "Choose another name. The job comes first: `fedsched model tag JOB NAME`.",
        )
