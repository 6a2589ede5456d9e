"""What is done on a party's own machine, with its home: making it, serving it, checking it, and backing it up."""

from fedsched.server.creation import init
from fedsched.server.direct import back_up, check, offline, restore
from fedsched.server.serving import serve

__all__ = ["back_up", "check", "init", "offline", "restore", "serve"]
