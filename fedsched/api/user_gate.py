"""What every route for this party's users has in common: a token on the way in, RFC 9457 on the way out."""

import hmac
import json
from collections.abc import Sequence
from functools import cache
from http import HTTPStatus
from typing import Any, NoReturn

from flask import Response, g, request
from flask_openapi.blueprint import APIBlueprint
from pydantic import BaseModel, ValidationError
from pydantic_core import to_json

from fedsched.api.node import node
from fedsched.core.errors import FedschedError, Invalid, Unauthenticated
from fedsched.core.faults import Fault
from fedsched.core.wire import first_problem

PREFIX = "/api/v1"
HOME_USER = "admin"


class Problem(BaseModel):
    type: str = "about:blank"
    title: str
    status: int
    code: str
    detail: str
    hint: str = ""
    faults: list[Fault] = []


class Query(BaseModel):
    @classmethod
    @cache
    def model_json_schema(cls, *args: Any, **kwargs: Any) -> dict[str, Any]:  # type: ignore[override]
        """flask-openapi asks for it anew on every request."""
        return super().model_json_schema(*args, **kwargs)


def routes(name: str) -> APIBlueprint:
    return APIBlueprint(
        name, name, url_prefix=PREFIX, abp_tags=[{"name": name}], abp_security=[{"token": []}]
    )


def admit() -> None:
    scheme, _, token = request.headers.get("Authorization", "").partition(" ")
    if scheme.lower() != "bearer" or not hmac.compare_digest(
        token.strip().encode(), node().home_token.encode()
    ):
        what = "does not know this token" if token else "needs a token"
        raise Unauthenticated(
            f"Party {node().identity.party_id} {what}.", "Use --home with its folder, or pass --token."
        )
    g.user = HOME_USER
    node().party.store.actor.set(g.user)
    if request.is_json and request.method == "POST":
        _check_json()


def _check_json() -> None:
    try:
        # Encoding it again finds the lone surrogates that no database would take.
        json.dumps(json.loads(request.get_data()), ensure_ascii=False, allow_nan=False).encode()
    except (ValueError, RecursionError):
        raise Invalid("The request's body is not valid JSON.") from None


def user() -> str:
    name: str = g.user
    return name


def respond(value: BaseModel | Sequence[BaseModel], status: int = 200) -> Response:
    return Response(to_json(value), status, mimetype="application/json")


def refuse_malformed(error: ValidationError) -> NoReturn:
    raise Invalid(f"The request is not valid: {first_problem(error)}.")


def respond_to_error(error: FedschedError, status: int) -> Response:
    detail, hint = (text.encode(errors="replace").decode() for text in (error.message, error.hint))
    faults = [Fault(**fault) for fault in error.faults]
    problem = Problem(
        title=HTTPStatus(status).phrase,
        status=status,
        code=error.code,
        detail=detail,
        hint=hint,
        faults=faults,
    )
    headers = {"WWW-Authenticate": "Bearer"} if status == 401 else {}
    return Response(problem.model_dump_json(), status, headers, mimetype="application/problem+json")
