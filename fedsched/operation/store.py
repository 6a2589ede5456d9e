"""What every operation works on: one party's database, data folder and clock."""

import shutil
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path

from fedsched.core.tasks import TaskKey
from fedsched.db.database import Database
from fedsched.home import DataFolder
from fedsched.operation.capacity import Capacity
from fedsched.settings import Settings

EVERY_JOB = "*"


class Signals:
    """A commit wakes whoever acts next. Missing a signal delays work, and never loses it."""

    def __init__(self) -> None:
        self.on_outbox: Callable[[str], None] = lambda peer: None
        self.on_timer: Callable[[int], None] = lambda at_ms: None
        self.on_other_node: Callable[[str, str], None] = lambda node, job_id: None
        self.closed = False
        self._watchers: dict[str, dict[threading.Event, bool]] = {}
        self._lock = threading.Lock()

    @contextmanager
    def watching(self, job_id: str, only_ending: bool = False) -> Iterator[threading.Event]:
        changed = threading.Event()
        with self._lock:
            self._watchers.setdefault(job_id, {})[changed] = only_ending
        try:
            yield changed
        finally:
            with self._lock:
                del self._watchers[job_id][changed]
                if not self._watchers[job_id]:
                    del self._watchers[job_id]

    def job_changed(self, job_id: str, ended: bool) -> None:
        with self._lock:
            for changed, only_ending in (
                self._watchers.get(job_id, {}) | self._watchers.get(EVERY_JOB, {})
            ).items():
                if ended or not only_ending:
                    changed.set()

    def watching_mail(self, key: TaskKey) -> AbstractContextManager[threading.Event]:
        return self.watching(str(key))

    def mail_changed(self, key: TaskKey) -> None:
        self.job_changed(str(key), ended=False)

    def close(self) -> None:
        self.closed = True
        for job_id in list(self._watchers):
            self.job_changed(job_id, ended=True)


@dataclass
class Store:
    settings: Settings
    db: Database
    data: DataFolder
    now_ms: Callable[[], int]
    new_id: Callable[[], str]
    signals: Signals = field(default_factory=Signals)
    node: str = ""  # This process's id among the party's nodes, once it has joined them.

    # Whom the calling thread works for, as the audit record names them.
    actor: ContextVar[str] = field(default_factory=lambda: ContextVar("actor", default="(server)"))

    def __post_init__(self) -> None:
        self.capacity = Capacity(self.settings.cores)

    @property
    def party_id(self) -> str:
        return self.settings.party_id

    def after_commit(self, act: Callable[[], object]) -> None:
        self.db.transaction.after_commit.append(act)

    def remove_after_commit(self, folder: Path) -> None:
        self.after_commit(lambda: shutil.rmtree(folder, ignore_errors=True))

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
