"""Shows a partner the components and tables that its grants name."""

from collections.abc import Collection
from dataclasses import asdict, dataclass
from typing import Any

from pydantic import BaseModel

from fedsched.operation.access.grants import Grants
from fedsched.operation.data.tables import Column, Tables, TableView
from fedsched.operation.store import Store
from fedsched.scheduler.member.preflight import Preflight
from fedsched.trust.policy import Grant

CATALOG_PATH = "/party/catalog"


class ShownTable(BaseModel):
    """A table as a partner sees it."""

    name: str
    columns: list[Column]


class PeerCatalog(BaseModel):
    """What a party has agreed to show another."""

    party_id: str
    components: list[dict[str, Any]]
    tables: list[ShownTable]


@dataclass(frozen=True)
class SharedCatalog:
    """Answers a partner's `peer catalog`."""

    store: Store
    grants: Grants
    tables: Tables
    preflight: Preflight

    def shown_to(self, peer: str) -> PeerCatalog:
        """Names and columns, never sizes: what the grants that show the catalog match."""
        installed = self.preflight.refresh().components
        with self.store.db.read():
            grants = [grant for grant in self.grants.in_force([peer]) if "catalog" in grant.show]
            tables = [
                table for table in self.tables.all() if any(grant.has_table(table.name) for grant in grants)
            ]
        return PeerCatalog(
            party_id=self.store.party_id,
            components=[
                asdict(info)
                for name, info in sorted(installed.items())
                if any(grant.has_component(name) for grant in grants)
            ],
            tables=[
                ShownTable(name=table.name, columns=[c for c in table.columns if c.name in shown])
                for table in tables
                if (shown := granted_columns(grants, table))
            ],
        )


def granted_columns(grants: Collection[Grant], table: TableView) -> set[str]:
    own = [grant for grant in grants if grant.has_table(table.name)]
    return {
        table.id_column,
        *(c.name for c in table.columns if any(grant.has_column(c.name) for grant in own)),
    }
