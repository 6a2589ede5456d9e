"""Stores pipelines: named, versioned job files. A version's content never changes, even after it is deleted."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from pydantic import BaseModel, Field

from fedsched.core.errors import Conflict, Invalid, NotFound, suggest
from fedsched.core.jobfile.draft import Draft
from fedsched.core.jobfile.load import load_job
from fedsched.core.names import ID_PATTERN
from fedsched.core.spec.faults import refusal
from fedsched.core.spec.graph import check_graph
from fedsched.core.spec.param_types import ParamType, inferred
from fedsched.core.spec.spec import digest_of
from fedsched.db.models import Pipeline
from fedsched.db.prepared import distinct
from fedsched.operation.access import audit
from fedsched.operation.access.memberships import members_by_group
from fedsched.operation.rows import from_row
from fedsched.operation.store import Store

_KEPT = Pipeline.source.is_null(False)  # Not deleted.


class ParamView(BaseModel):
    """A parameter of a pipeline."""

    name: str
    type: ParamType | None = Field(description="Null: any.")
    default: Any


class PipelineSummary(BaseModel):
    """One version of a pipeline."""

    name: str
    version: str
    params: list[ParamView]
    created_at: str
    created_by: str


class PipelineView(PipelineSummary):
    """One version of a pipeline, with its job file."""

    versions: list[str] = Field(description="All of this pipeline's, oldest first.")
    source: str


class Pipelines:
    """Uploads, lists and deletes pipelines, and makes a job's draft from one."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def upload(self, source: str, file: str, name: str | None, version: str | None) -> PipelineView:
        """Without a version, the next number; or the newest version, if that is this very file."""
        with self._store.db.read():
            groups = members_by_group()
        store, draft, digest = self._store, load_job(source, file, groups=groups), digest_of(source)
        spec = draft.spec
        if faults := [
            *draft.faults,
            *(draft.locate(f) for f in check_graph(spec) if f.code != "param_missing"),
        ]:
            raise refusal(faults)
        name = name or (
            spec.name if "name" in spec.model_fields_set else file.rpartition("/")[2].partition(".")[0]
        )
        for what, word in (("name", name), ("version", version or "1")):
            if not re.fullmatch(ID_PATTERN, word):
                hint = f"Give one with --{what}, in at most 64 letters, digits, '.', '_' and '-'."
                raise Invalid(f"{word[:100]!r} cannot be a pipeline's {what}.", hint)
        types = {**inferred(spec.params), **spec.param_types}
        params = [
            {"name": key, "type": types.get(key), "default": value} for key, value in spec.params.items()
        ]
        with store.db.write():
            rows = {
                row.version: row
                for row in Pipeline.select().where(Pipeline.name == name).order_by(Pipeline.id)
            }
            if version is None:
                kept = [row for row in rows.values() if row.source is not None]
                following = str(max((int(v) for v in rows if v.isdecimal()), default=0) + 1)
                version = kept[-1].version if kept and kept[-1].digest == digest else following
            if (row := rows.get(version)) is None:
                row = Pipeline(name=name, version=version, digest=digest, params=params)
            elif row.digest != digest:
                raise Conflict(
                    f"Version {version} of pipeline {name} is another file, and versions never change.",
                    "Choose a new version.",
                )
            if row.source is None:
                # A deleted version that comes back is its new uploader's, whom a schedule's terms may not cover.
                row.source, row.created_ms, row.created_by = source, store.now_ms(), store.actor.get()
                row.save()
                audit.record(store, "pipeline.upload", name=name, version=version, digest=digest)
            return self.show(f"{name}@{version}")

    def _kept(self, reference: str) -> list[Pipeline]:
        """The versions that NAME or NAME@VERSION means, oldest first."""
        me, (name, at, version) = self._store.party_id, reference.partition("@")
        if not (rows := list(Pipeline.select().where(Pipeline.name == name, _KEPT).order_by(Pipeline.id))):
            names = distinct(Pipeline.select(Pipeline.name).where(_KEPT))
            raise NotFound(
                f"Party {me} has no pipeline {name[:100]!r}.", suggest(name[:100], names, "pipelines")
            )
        if not (meant := [row for row in rows if not at or row.version == version]):
            hint = f"Its versions are: {', '.join(row.version for row in rows)}."
            raise NotFound(f"Pipeline {name} has no version {version[:100]!r} at party {me}.", hint)
        return meant

    def show(self, reference: str) -> PipelineView:
        with self._store.db.read():
            row = self._kept(reference)[-1]
            versions = [each.version for each in self._kept(row.name)]
        return from_row(PipelineView, row, versions=versions)

    def all(self) -> list[PipelineSummary]:
        with self._store.db.read():
            rows = Pipeline.select().where(_KEPT).order_by(Pipeline.name, Pipeline.id.desc())
            return [from_row(PipelineSummary, row) for row in rows]

    def delete(self, reference: str) -> list[PipelineSummary]:
        """Jobs that were made from it keep their own spec."""
        with self._store.db.write():
            rows = self._kept(reference)
            for row in rows:
                row.source = None
                row.save()
                audit.record(self._store, "pipeline.delete", name=row.name, version=row.version)
        return [from_row(PipelineSummary, row) for row in rows]

    def draft(self, reference: str, params: Mapping[str, Any], assignments: Sequence[str]) -> Draft:
        with self._store.db.read():
            row, groups = self._kept(reference)[-1], members_by_group()
        label = f"{row.name}@{row.version}"
        draft = load_job(row.source or "", label, params, assignments, groups)
        changes = {
            "pipeline": label,
            "param_types": {each["name"]: each["type"] for each in row.params if each["type"]},
            "name": draft.spec.name if "name" in draft.spec.model_fields_set else row.name,
        }
        return replace(draft, spec=draft.spec.model_copy(update=changes))
