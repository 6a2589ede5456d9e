"""Reads which parties are in which group, inside the caller's transaction."""

from fedsched.core.errors import NotFound, suggest
from fedsched.db.models import GroupMember
from fedsched.db.prepared import Prepared

_ALL = Prepared(lambda: GroupMember.select(GroupMember.group_name, GroupMember.party_id))


def members_by_group() -> dict[str, list[str]]:
    """Sorted, so that parties with the same group make the same spec of a job file."""
    groups: dict[str, list[str]] = {}
    for name, party in sorted(_ALL.tuples()):
        groups.setdefault(name, []).append(party)
    return groups


def members_of(name: str) -> list[str]:
    if name not in (groups := members_by_group()):
        hint = suggest(name[:100], groups, "groups") if groups else "Make it with `fedsched group add`."
        raise NotFound(f"There is no group {name[:100]!r} here.", hint)
    return groups[name]


def parties_meant(word: str) -> list[str]:
    """The members for `@NAME`, and else the party itself."""
    return members_of(word[1:]) if word.startswith("@") else [word]
