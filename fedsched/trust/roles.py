"""The user roles, which decide what a party's users may do."""

from enum import StrEnum
from typing import NamedTuple


class Role(StrEnum):
    """A user role. Each includes the rights of those listed before it."""

    VIEWER = "viewer"
    SUBMITTER = "submitter"
    ADMIN = "admin"

    def includes(self, other: "Role") -> bool:
        return list(Role).index(self) >= list(Role).index(other)


class User(NamedTuple):
    """An authenticated user."""

    name: str
    role: Role


# Whoever holds the home's `token` file.
HOME_USER = User("admin", Role.ADMIN)
