"""Tracks whether each peer can be reached, and tells the jobs that wait for it."""

import logging
from dataclasses import dataclass, field

from fedsched.operation import outbox
from fedsched.operation.job_saver import JobSaver
from fedsched.operation.store import Store
from fedsched.scheduler.dispatch import Dispatcher
from fedsched.scheduler.member.liveness import Liveness
from fedsched.transport.interface import LinkError

log = logging.getLogger(__name__)


@dataclass
class Link:
    """This node's recent deliveries to one peer."""

    failures: int = 0
    marked: bool = False  # Some job has been told that the link is down.
    answered: int = 0  # How many batches the peer has answered.
    more: bool = False  # The last batch did not hold all that was due.
    problem: str | None = None
    round_trip_s: float | None = None
    # Jobs whose command met an error, and until when.
    held_back: dict[str, int] = field(default_factory=dict)

    def unmark(self) -> None:
        self.marked = False


@dataclass(frozen=True)
class Links:
    """The link to each peer, made when it is first asked for."""

    store: Store
    jobs: JobSaver
    dispatcher: Dispatcher
    liveness: Liveness
    by_peer: dict[str, Link] = field(default_factory=dict)

    def __getitem__(self, peer: str) -> Link:
        return self.by_peer.setdefault(peer, Link())

    def fail(self, peer: str, error: LinkError) -> None:
        """A batch could not be delivered."""
        link = self[peer]
        link.failures += 1
        if link.problem != error.problem:
            log.warning("Party %s is unreachable: %s. %s", peer, error.problem, error.remedy)
        link.problem = error.problem
        with self.dispatcher.write():
            link.marked = True
            self.liveness.leave_line(peer)
            self._tell(peer, error)

    def stall(self, peer: str, error: LinkError, job_id: str) -> None:
        """Inside `Dispatcher.write`. Tells only one job, since the peer may just be busy: others keep their cores."""
        self[peer].marked = True
        self._tell(peer, error, job_id)

    def restore(self, peer: str) -> None:
        """Inside `Dispatcher.write`. The peer has answered again."""
        self._tell(peer, None)
        self.store.after_commit(self[peer].unmark)

    def _tell(self, peer: str, error: LinkError | None, only: str | None = None) -> None:
        for job_id in outbox.mark(self.store, peer, error.problem if error else None, only):
            if (job := self.jobs.get(job_id)) is not None and not job.deleted:
                self.dispatcher.on_link(job, peer, error)
