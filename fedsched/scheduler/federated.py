"""Sends commands to a job's parties, and sums up what they answer."""

from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any

from fedsched.core.protocol.commands import Command
from fedsched.core.protocol.encoding import BATCH_COMMANDS_MAX, Code, Reply, Summary, encode, summarise
from fedsched.core.spec.plan import Plan
from fedsched.db.models import Job
from fedsched.operation import outbox
from fedsched.operation.store import Store
from fedsched.transport.interface import LinkError, Transport


@dataclass(frozen=True)
class Answers:
    replies: dict[str, list[Reply]]  # By party, in the order of its commands.

    @property
    def summary(self) -> Summary:
        return summarise(reply for replies in self.replies.values() for reply in replies)


class FederatedScheduler:
    """`post` is for commands that change something, and must arrive. `ask` is for questions, asked now.

    A command to this party itself goes to the same handler as any other party's would, without HTTP.
    """

    # Set by the party, since the handlers in turn send commands.
    run_here: Callable[[Job, Command], None]
    answer_here: Callable[[Command], Reply]

    def __init__(self, store: Store, transport: Transport, parallel: bool = True) -> None:
        self._store = store
        self._transport = transport
        self._parallel = parallel

    def post(self, job: Job, commands: Sequence[tuple[str, Command]]) -> None:
        """Commits the commands with the caller's transaction. This party's own are carried out in it."""
        me = self._store.party_id
        if remote := [(party, command) for party, command in commands if party != me]:
            outbox.post(self._store, job, remote)
        later = self._store.db.transaction.later
        later.extend(partial(self.run_here, job, command) for party, command in commands if party == me)

    def post_to_initiator(self, job: Job, kind: type[Command], role: str, **fields: Any) -> None:
        command = kind(
            job_id=job.job_id,
            role=role,
            party_id=self._store.party_id,
            run=job.run,
            digest=job.digest,
            **fields,
        )
        self.post(job, [(job.initiator, command)])

    def ask_members(
        self,
        job_id: str,
        run: int,
        plan: Plan,
        kind: type[Command],
        only: Collection[str] | None = None,
        timeout_s: float | None = None,
        **fields: Any,
    ) -> Answers:
        """One job command to every member, or to the chosen ones."""
        common = {"job_id": job_id, "run": run, "digest": plan.digest, **fields}
        parties = plan.members if only is None else only
        return self.ask(
            [(party, kind(role=plan.role_of(party), party_id=party, **common)) for party in parties],
            timeout_s=timeout_s,
        )

    def ask(
        self, commands: Sequence[tuple[str, Command]], serial: bool = False, timeout_s: float | None = None
    ) -> Answers:
        """A party that cannot be reached answers UNREACHABLE, with the remedy as its data."""
        assert not self._store.db.in_transaction, "no network call happens inside a transaction"
        by_party: dict[str, list[Command]] = {}
        for party, command in commands:
            by_party.setdefault(party, []).append(command)
        ask_one = partial(self._ask_one, timeout_s=timeout_s)
        if serial or not self._parallel or len(by_party) < 2:
            replies = list(map(ask_one, by_party, by_party.values()))
        else:
            with ThreadPoolExecutor(len(by_party)) as pool:
                replies = list(pool.map(ask_one, by_party, by_party.values()))
        return Answers(dict(zip(by_party, replies, strict=True)))

    def _ask_one(self, party: str, commands: list[Command], timeout_s: float | None) -> list[Reply]:
        if party == self._store.party_id:
            return [self.answer_here(command) for command in commands]
        requests, replies = [encode(command) for command in commands], []
        try:
            for start in range(0, len(requests), BATCH_COMMANDS_MAX):
                replies += self._transport.send(
                    party, requests[start : start + BATCH_COMMANDS_MAX], timeout_s
                )
        except LinkError as error:
            text = f"Party {party} is unreachable: {error.problem}."
            return [Reply(retcode=Code.UNREACHABLE, retmsg=text, data=error.remedy)] * len(commands)
        return replies
