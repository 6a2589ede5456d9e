"""This party's users."""

from flask import Response
from pydantic import BaseModel, RootModel

from fedsched.api.node import party
from fedsched.api.user_gate import respond, routes
from fedsched.operation import tokens
from fedsched.trust.roles import Role

blueprint = routes("tokens")


class TokenPath(BaseModel):
    name: str


class NewToken(BaseModel):
    name: str
    role: Role


@blueprint.get("/tokens", responses={200: RootModel[list[tokens.TokenView]]})
def list_tokens() -> Response:
    """The named users and their roles."""
    return respond(tokens.listed(party().store))


@blueprint.post("/tokens", responses={200: tokens.IssuedToken})
def create_token(body: NewToken) -> Response:
    """Make a token for a named user. Only this reply shows it."""
    response = respond(tokens.create(party().store, body.name, body.role))
    response.cache_control.no_store = True
    return response


@blueprint.delete("/tokens/<name>", responses={200: tokens.TokenView})
def revoke_token(path: TokenPath) -> Response:
    """End a user's access at once. Jobs that the user submitted go on."""
    return respond(tokens.revoke(party().store, path.name))
