"""What a party's users may do."""

from enum import StrEnum
from typing import NamedTuple


class Role(StrEnum):
    """Each may do all that those above it may."""

    VIEWER = "viewer"
    SUBMITTER = "submitter"
    ADMIN = "admin"

    def includes(self, other: "Role") -> bool:
        return list(Role).index(self) >= list(Role).index(other)


class User(NamedTuple):
    name: str
    role: Role


# Whoever holds the home's `token` file.
HOME_USER = User("admin", Role.ADMIN)
