"""Whether a party's grants cover what a job would do there."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Literal

from fedsched.core.spec.spec import digest_of

Shown = Literal["catalog", "metrics", "summary", "spans"]


@dataclass(frozen=True)
class Grant:
    """The tables and components, as glob patterns, that a peer's jobs may use here, and what the peer may see."""

    peer: str
    tables: Sequence[str]
    components: Sequence[str]
    show: Sequence[str] = ()

    def has_table(self, table: str) -> bool:
        return any(fnmatchcase(table, pattern) for pattern in self.tables)

    def has_component(self, component: str) -> bool:
        return any(fnmatchcase(component, pattern) for pattern in self.components)


@dataclass(frozen=True)
class Footprint:
    """What a job reads and runs at one party, and with whom."""

    tables: list[str]
    components: list[str]
    parties: list[str]
    steps: list[str]

    def digest_with(self, spec_digest: str) -> str:
        """A digest of everything that an admin is asked to approve."""
        return digest_of("\n".join([spec_digest, *self.tables]))


def covers(grants: Collection[Grant], footprint: Footprint, peer: str) -> bool:
    """Whether the peer's grants allow the job. One grant must cover both the component and the table, for every pair."""
    own = [grant for grant in grants if grant.peer == peer]
    tables: Sequence[str | None] = footprint.tables or (None,)
    return bool(own) and all(
        any(grant.has_component(component) and (table is None or grant.has_table(table)) for grant in own)
        for component in footprint.components
        for table in tables
    )
