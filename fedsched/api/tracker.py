"""/tracker: what a member has agreed to show another."""

from fedsched.api.peer_auth import command_routes

blueprint = command_routes("tracker")
