"""What every operation works on: one party's database, data folder and clock."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from fedsched.core.spec.catalog import Catalog
from fedsched.db.database import Database
from fedsched.home import DataFolder
from fedsched.operation.capacity import Capacity
from fedsched.operation.disk import Disk
from fedsched.operation.signals import Signals
from fedsched.settings import Settings


@dataclass
class Store:
    """Holds what all services of one party share."""

    settings: Settings
    db: Database
    data: DataFolder
    now_ms: Callable[[], int]
    new_id: Callable[[], str]
    capacity: Capacity
    signals: Signals = field(default_factory=Signals)
    # The components as of `Preflight.refresh`. Code in a transaction reads this, since refreshing may fork.
    catalog: Catalog = field(default_factory=Catalog)

    # Whom the calling thread works for, as the audit record names them.
    actor: ContextVar[str] = field(default_factory=lambda: ContextVar("actor", default="(server)"))

    @property
    def node(self) -> str:
        return self.db.fence.node

    @property
    def party_id(self) -> str:
        return self.settings.party_id

    @property
    def disk(self) -> Disk:
        return Disk(self.data, self.db.target)

    def after_commit(self, act: Callable[[], object]) -> None:
        self.db.transaction.after_commit.append(act)

    def remove_after_commit(self, path: Path) -> None:
        """A file or folder. It is renamed in the order of the commits, and deleted once other writers can go on."""
        later = self.db.transaction.after_unlock

        def set_aside() -> None:
            if not path.exists():
                return
            aside = self.data.scratch / self.node / self.new_id()
            try:
                aside.parent.mkdir(parents=True, exist_ok=True)
                path.rename(aside)
            except OSError:
                _remove(path)  # A full disk may have no room for a new name.
            else:
                later.append(partial(_remove, aside))

        self.after_commit(set_aside)

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """A folder for work in progress. What a crash leaves goes when the node is taken over."""
        folder = self.data.scratch / self.node / self.new_id()
        folder.mkdir(parents=True)
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def relative(self, path: Path) -> str:
        return path.relative_to(self.data.root).as_posix()


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)
