"""Builds the pydantic models that users see from database rows."""

from typing import Any, TypeVar

from pydantic import BaseModel

from fedsched.core.units import rfc3339

V = TypeVar("V", bound=BaseModel)


def from_row(view: type[V], row: object, /, **given: Any) -> V:
    """Takes each field that is not `given` from the row's attribute of that name, and `x_at` from `x_ms`."""
    for name in view.model_fields.keys() - given.keys():
        if hasattr(row, name):
            given[name] = getattr(row, name)
        elif name.endswith("_at"):
            at_ms = getattr(row, f"{name.removesuffix('_at')}_ms")
            given[name] = None if at_ms is None else rfc3339(at_ms)
    return view(**given)
