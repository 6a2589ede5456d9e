"""Routes that manage users' tokens and sign-in links."""

from flask import Response
from pydantic import BaseModel, Field

from fedsched.api import sessions
from fedsched.api.node import node, services
from fedsched.api.user_auth import list_of, respond, routes, user
from fedsched.core.errors import Forbidden
from fedsched.operation.access import tokens
from fedsched.trust.roles import Role

blueprint = routes("tokens")


class TokenPath(BaseModel):
    """Names a token by its user."""

    name: str


class NewToken(BaseModel):
    """The user and role of a token to make."""

    name: str
    role: Role


class SignInLink(BaseModel):
    """A link that signs one browser in."""

    link: str = Field(description="Relative to the address that this party's users reach it at.")


@blueprint.post("/sign-in-links", responses={200: SignInLink})
def create_sign_in_link() -> Response:
    """Make a link that signs one browser in to the dashboard as the caller, once, within two minutes."""
    if sessions.is_from_page():
        raise Forbidden("A session cannot begin another.", "Run `fedsched ui`.")
    # A browser sends a fragment to no server, so no proxy logs it.
    response = respond(SignInLink(link=f"#/enter/{node().sign_ins.link(user())}"))
    response.cache_control.no_store = True
    return response


@blueprint.get("/tokens", responses={200: list_of(tokens.TokenView)})
def list_tokens() -> Response:
    """The named users and their roles."""
    return respond(tokens.listed(services().store))


@blueprint.post("/tokens", responses={200: tokens.IssuedToken})
def create_token(body: NewToken) -> Response:
    """Make a token for a named user. Only this reply shows it."""
    response = respond(tokens.create(services().store, body.name, body.role))
    response.cache_control.no_store = True
    return response


@blueprint.delete("/tokens/<name>", responses={200: tokens.TokenView})
def revoke_token(path: TokenPath) -> Response:
    """End a user's access at once. Jobs that the user submitted go on."""
    return respond(tokens.revoke(services().store, path.name))
