"""Derives the job file's keys, and its JSON Schema for editors, from the models in `spec/spec.py`."""

from functools import cache, cached_property
from types import NoneType
from typing import Annotated, Any, get_args, get_origin

from pydantic import BaseModel, JsonValue, TypeAdapter

from fedsched.core.spec.spec import InFile, JobSpec

_PLACEHOLDER = {"type": "string", "pattern": r"\$\{params\."}


class Shape:
    """Takes a field's type apart: `kind` is `dict`, `list`, a model, or the type of a single value."""

    def __init__(self, annotation: Any, required: bool = False, description: str | None = None) -> None:
        self.required, self.description = required, description
        self._annotation, marks = annotation, []
        while get_origin(annotation) is Annotated or get_args(annotation)[1:] == (NoneType,):
            annotation, *more = get_args(annotation)
            marks += [mark for mark in reversed(more) if isinstance(mark, InFile)]
        self.in_file = marks[0] if marks else InFile()
        self.kind = get_origin(annotation) or annotation
        self.is_model = isinstance(self.kind, type) and issubclass(self.kind, BaseModel)
        # A list's item, or a mapping's key and value. Free-form parameters have none.
        typed = self.kind in (list, dict) and JsonValue not in get_args(annotation)
        self.parts = [Shape(part) for part in get_args(annotation)] if typed else []

    @cached_property
    def adapter(self) -> TypeAdapter[Any]:
        return TypeAdapter(self._annotation)

    @cached_property
    def what(self) -> str:
        """Completes "This must be ..."."""
        if self.in_file.what or self.kind is dict or self.is_model:
            return self.in_file.what or "a mapping"
        match self.json_schema():
            case {"type": "boolean"}:
                return "true or false"
            case {"type": "integer", "minimum": least, "maximum": most}:
                return f"a whole number from {least} to {most}"
            case {"enum": choices}:
                return f"one of {', '.join(map(str, choices))}"
        return "as `fedsched job schema` describes it"

    def json_schema(self) -> dict[str, Any]:
        if self.is_model:
            keys = keys_of(self.kind)
            properties = {key: shape._key_schema() for key, shape in keys.items()}
            required = [key for key, shape in keys.items() if shape.required]
            return {
                "type": "object",
                "properties": properties,
                "required": required,
                "additionalProperties": False,
            }
        inner = self.parts[-1].json_schema() if self.parts else True
        if self.kind is dict:
            return {"type": "object", "additionalProperties": inner}
        if self.kind is list:
            return {"anyOf": [inner, {"type": "array", "items": inner}]}
        schema = self.in_file.schema or self.adapter.json_schema()
        return schema["anyOf"][0] if schema.get("anyOf", [])[1:] == [{"type": "null"}] else schema

    def _key_schema(self) -> dict[str, Any]:
        schema = self.json_schema() if self.kind is dict else {"anyOf": [self.json_schema(), _PLACEHOLDER]}
        return {"description": self.description, **schema}


@cache
def keys_of(model: type[BaseModel]) -> dict[str, Shape]:
    """The keys that a job file may set in a model."""
    shapes = {
        field.alias or name: Shape(field.rebuild_annotation(), field.is_required(), field.description)
        for name, field in model.model_fields.items()
    }
    return {key: shape for key, shape in shapes.items() if shape.in_file.allowed}


def job_file_schema() -> dict[str, Any]:
    head = {"$schema": "https://json-schema.org/draft/2020-12/schema", "title": "fedsched job file"}
    return head | Shape(JobSpec).json_schema()
