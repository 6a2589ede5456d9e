"""Where every command arrives: from a batch, from its own route, or from this party itself."""

import logging
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from fedsched.core.errors import FedschedError, Forbidden, Invalid, NotFound, Unavailable
from fedsched.core.names import is_job_of
from fedsched.core.protocol import commands
from fedsched.core.protocol.commands import Command
from fedsched.core.protocol.encoding import Code, Reply, Request, decode, done
from fedsched.db.models import Job
from fedsched.operation.access.audit_reads import AuditReads
from fedsched.operation.job_saver import JobSaver
from fedsched.operation.store import Store
from fedsched.scheduler.authority import is_for_initiator, job_for
from fedsched.scheduler.member.handlers import Membership
from fedsched.scheduler.member.preflight import Examiner

log = logging.getLogger(__name__)

Change = Callable[[Job, Any], Reply]  # Runs inside a write transaction.
Question = Callable[[str, Any], Reply]  # Gets the sender; may take its time, and call other parties.

_CODES = {NotFound: Code.NOT_FOUND, Forbidden: Code.FORBIDDEN, Invalid: Code.INVALID}


def refusal(error: FedschedError) -> Reply:
    return Reply(retcode=_CODES.get(type(error), Code.REFUSED), retmsg=str(error))


class Inbox:
    def __init__(
        self,
        store: Store,
        jobs: JobSaver,
        examiner: Examiner,
        membership: Membership,
        readings: AuditReads,
        changes: Mapping[type[Command], Change],
        questions: Mapping[type[Command], Question],
    ) -> None:
        self._store = store
        self._jobs = jobs
        self._examiner = examiner
        self._membership = membership
        self._readings = readings
        self._changes = changes
        self._questions = questions

    def receive(self, sender: str, requests: Sequence[Request]) -> list[Reply]:
        """Answers each command by itself, but commits them together whenever all go well.

        Raises `Unavailable` if this party cannot serve now; the sender then tries them all again.
        """
        with self._readings.together():
            return self._receive(sender, requests)

    def _receive(self, sender: str, requests: Sequence[Request]) -> list[Reply]:
        start_ns = time.time_ns()
        replies: dict[int, Reply] = {}
        changes: dict[int, tuple[str, Callable[[], Reply]]] = {}
        broken: set[str] = set()
        for index, request in enumerate(requests):
            try:
                command = decode(request)
            except Invalid as error:
                replies[index] = refusal(error)
                continue
            if type(command) in self._questions:
                replies[index] = self._guarded(command.job_id, set(), partial(self.answer, command, sender))
            else:
                prepared = self._guarded(command.job_id, broken, partial(self._prepare, sender, command))
                if isinstance(prepared, Reply):
                    replies[index] = prepared
                else:
                    changes[index] = (command.job_id, prepared)
        if len(changes) > 1:
            try:
                replies.update(
                    zip(changes, self._commit([change for _, change in changes.values()]), strict=True)
                )
            except Unavailable:
                raise
            except Exception:
                log.debug("A batch is taken apart, so that one command's failure is its own.")
        broken = set()
        for index, (job_id, change) in changes.items():
            if index not in replies:
                replies[index] = self._guarded(job_id, broken, partial(self._commit_one, change))
        if changes:
            noted = [requests[index] for index in changes], [replies[index] for index in changes]
            self._jobs.request_times.note(False, sender, *noted, start_ns)
        return [replies[index] for index in range(len(requests))]

    def _commit(self, changes: list[Callable[[], Reply]]) -> list[Reply]:
        with self._store.db.write():
            return [change() for change in changes]

    def _commit_one(self, change: Callable[[], Reply]) -> Reply:
        return self._commit([change])[0]

    def _guarded(self, job_id: str, broken: set[str], act: Callable[[], Any]) -> Any:
        """After an error, a job's further commands wait: they must not overtake the one that is sent again."""
        if job_id in broken:
            return Reply(retcode=Code.LATER, retmsg="an earlier command of this job failed")
        try:
            return act()
        except Unavailable:
            raise
        except FedschedError as error:
            return refusal(error)
        except Exception as error:
            log.exception("A command failed.", extra={"job_id": job_id})
            broken.add(job_id)
            return Reply(retcode=Code.ERROR, retmsg=f"its server raised {type(error).__name__}.")

    def _prepare(self, sender: str, command: Command) -> Callable[[], Reply]:
        """Does the slow part of a command before the transaction that carries it out."""
        if isinstance(command, commands.Create):
            if command.party_id != self._store.party_id:
                raise Forbidden(f"This is party {self._store.party_id}, not {command.party_id}.")
            if not is_job_of(sender, command.job_id):
                raise Forbidden(f"That is not an id for a job of party {sender}.")
            plan = self._examiner.read_spec(sender, command)
            findings = self._examiner.examine(plan, sender, self.approved(sender, command))
            return partial(self._membership.open, sender, command, plan, findings)
        if isinstance(command, commands.CheckDependence):
            self._examiner.refresh()
        return partial(self._change, sender, command)

    def approved(self, sender: str, command: Command) -> bool:
        """An approval is for one spec, and holds for every run of it."""
        if command.run == 0:
            return False
        with self._store.db.read():
            job = self._jobs.get(command.job_id)
            return job is not None and job.initiator == sender and job.approved == command.digest

    def _change(self, sender: str, command: Command) -> Reply:
        if (job := job_for(self._store, self._jobs, sender, command)) is None:
            return done(effective=False)
        if not is_for_initiator(command):
            self._membership.hear(job)
        return self._changes[type(command)](job, command)

    def run_own(self, command: Command) -> Reply:
        """Inside the transaction that decided on the command. The initiator has opened its own part already."""
        try:
            if isinstance(command, commands.Create):
                job = job_for(self._store, self._jobs, self._store.party_id, command)
                return done(effective=False) if job is None else self._membership.answer(job)
            return self._change(self._store.party_id, command)
        except Unavailable:
            raise
        except FedschedError as error:
            return refusal(error)

    def answer(self, command: Command, sender: str | None = None) -> Reply:
        try:
            return self._questions[type(command)](sender or self._store.party_id, command)
        except Unavailable as error:
            if error.code != "partner":
                raise
            return refusal(error)
        except FedschedError as error:
            return refusal(error)
