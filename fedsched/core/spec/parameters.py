"""Merges parameters, and fills in `${params.KEY}`."""

import json
import re
from collections.abc import Mapping
from typing import Any

PLACEHOLDER = re.compile(r"\$\{params\.([^{}]*)\}")


def merge(base: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    """Groups merge key by key; any other value is replaced."""
    merged = dict(base)
    for key, value in over.items():
        both_groups = isinstance(value, dict) and isinstance(merged.get(key), dict)
        merged[key] = merge(merged[key], value) if both_groups else value
    return merged


def split_common(scopes: Mapping[str, Mapping[str, Any]]) -> tuple[dict[str, Any], dict[str, dict[str, Any]]]:
    """The values that all scopes share, and the rest of each scope that has more."""
    common = {
        key: value
        for key, value in next(iter(scopes.values()), {}).items()
        # `repr` tells 1 from true and from 1.0.
        if all(key in other and repr(other[key]) == repr(value) for other in scopes.values())
    }
    rest = {scope: {k: v for k, v in own.items() if k not in common} for scope, own in scopes.items()}
    return common, {scope: own for scope, own in rest.items() if own}


def substitute(value: Any, params: Mapping[str, Any]) -> Any:
    """A placeholder that stands alone keeps its value's type. Unknown ones are left as they are."""
    if isinstance(value, dict):
        return {key: substitute(item, params) for key, item in value.items()}
    if isinstance(value, list):
        return [substitute(item, params) for item in value]
    if not isinstance(value, str):
        return value
    if whole := PLACEHOLDER.fullmatch(value):
        return params.get(whole[1], value)

    def as_text(match: re.Match[str]) -> str:
        found = params.get(match[1], match[0])
        return found if isinstance(found, str) else json.dumps(found)

    return PLACEHOLDER.sub(as_text, value)
