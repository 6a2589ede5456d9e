"""The client's methods for trained models."""

from collections.abc import Mapping, Sequence
from typing import Any

from fedsched.client.areas.base import Area, listed, table_choices
from fedsched.client.connection import route
from fedsched.client.files import File, reading
from fedsched.client.job import Job, Record, id_of


class Models(Area):
    """Uses and moves this party's shares of models, each named by a version, a tag or the job that trained it."""

    def models(self) -> list[Record]:
        return list(self._get("models"))

    def model(self, model: str) -> Record:
        return dict(self._get("models", model))

    def predict(
        self,
        model: Job | str,
        tables: Sequence[str] | Mapping[str, str] = (),
        *,
        step: str | None = None,
        params: Mapping[str, Any] | None = None,
        assignments: Sequence[str] = (),
        allow: Sequence[str] = (),
        min_rows: int | None = None,
    ) -> Job:
        """Scores new tables, given as `[PARTY=]NAMESPACE/NAME` or as a dict by party, with the model of `step`."""
        path = route("models", id_of(model), "predict")
        body = {"tables": table_choices(tables), "allow": listed(allow), "min_rows": min_rows}
        changes = {"step": step, "params": params, "assignments": list(assignments)}
        return Job(self._connection, self._post(path, {**body, **changes}))

    def tag_model(self, model: Job | str, name: str) -> Record:
        """Makes `name` stand for this version of the model, until it is moved to another."""
        return dict(self._post(route("models", id_of(model), "tags"), {"name": name}))

    def untag_model(self, name: str) -> Record:
        return dict(self._delete("model-tags", name))

    def export_model(self, model: str, target: File) -> None:
        """Writes this party's share of the model as a zip archive."""
        self._connection.download(route("models", model, "archive"), {}, target)

    def import_model(self, source: File) -> Record:
        with reading(source) as stream:
            return dict(self._connection.call("POST", "/models", upload=stream))

    def delete_model(self, model: str) -> None:
        self._delete("models", model)
