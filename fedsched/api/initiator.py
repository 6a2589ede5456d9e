"""/initiator: what members report to a job's initiator, and ask of it."""

from fedsched.api.peer_auth import command_routes

blueprint = command_routes("initiator")
