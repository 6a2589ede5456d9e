"""Serves the OpenAPI document and its reference page. They say nothing of this party, so they need no token."""

from copy import deepcopy
from importlib.resources import files
from typing import Any

from flask import Blueprint, Response, current_app, jsonify, send_from_directory

from fedsched.api.user_auth import PREFIX
from fedsched.core.jobfile.schema import job_file_schema

blueprint = Blueprint("openapi", __name__, url_prefix=PREFIX)

_PROBLEM = {
    "description": "A refusal, as RFC 9457 has it.",
    "content": {"application/problem+json": {"schema": {"$ref": "#/components/schemas/Problem"}}},
}
_FILE = {
    "required": True,
    "content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}},
}
_IDEMPOTENCY_KEY = {
    "name": "Idempotency-Key",
    "in": "header",
    "description": "A second request with this key gives the first one's job.",
    "schema": {"type": "string"},
}
_PAGE = """<!doctype html>
<html lang="en"><meta charset="utf-8"><title>fedsched API</title><link rel="icon" href="data:,">
<link rel="stylesheet" href="docs/css/swagger-ui.css">
<div id="reference"></div>
<script src="docs/js/swagger-ui-bundle.js"></script>
<script>SwaggerUIBundle({url: "openapi.json", dom_id: "#reference", validatorUrl: null})</script>
</html>
"""


@blueprint.get("/openapi.json")
def openapi() -> Response:
    """Made from the request and reply models, with what those cannot say added."""
    document: dict[str, Any] = deepcopy(current_app.api_doc)  # type: ignore[attr-defined]
    paths = document["paths"]
    for operation in (operation for methods in paths.values() for operation in methods.values()):
        operation["responses"] = {"200": operation["responses"]["200"], "4XX": _PROBLEM, "503": _PROBLEM}
        if any(parameter["name"] == "progress" for parameter in operation.get("parameters", ())):
            operation["responses"]["200"]["content"]["application/x-ndjson"] = {}
    paths[f"{PREFIX}/tables/{{namespace}}/{{name}}"]["put"]["requestBody"] = _FILE
    paths[f"{PREFIX}/models"]["post"]["requestBody"] = _FILE
    for path in ("/jobs", "/models/{model}/predict"):
        paths[PREFIX + path]["post"].setdefault("parameters", []).append(_IDEMPOTENCY_KEY)
    # Relative to this document, so that it holds behind a proxy's path prefix too.
    return jsonify({**document, "servers": [{"url": "../.."}]})


@blueprint.get("/job.schema.json")
def job_schema() -> Response:
    return jsonify(job_file_schema())


@blueprint.get("/docs")
def page() -> Response:
    return Response(
        _PAGE,
        headers={
            "Content-Security-Policy": "default-src 'self' 'unsafe-inline' data: blob:; frame-ancestors 'none'"
        },
    )


@blueprint.get("/docs/<path:file>")
def page_file(file: str) -> Response:
    return send_from_directory(str(files("flask_openapi_swagger") / "templates" / "swagger"), file)
