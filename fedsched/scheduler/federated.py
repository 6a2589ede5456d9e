"""Sends commands to a job's parties, and sums up what they answer."""

from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any

from fedsched.core.protocol.answers import Answers
from fedsched.core.protocol.commands import Command
from fedsched.core.protocol.encoding import BATCH_COMMANDS_MAX, Code, Reply, encode
from fedsched.core.spec.plan import Plan
from fedsched.db.models import Job
from fedsched.operation import outbox
from fedsched.operation.store import Store
from fedsched.scheduler.effects import RunCommand, emit
from fedsched.transport.interface import LinkError, Transport


@dataclass(frozen=True)
class FederatedScheduler:
    """Sends commands: `post` for changes, which must arrive, and `ask` for questions, which are asked now."""

    store: Store
    transport: Transport

    def post(self, job: Job, commands: Sequence[tuple[str, Command]]) -> None:
        """Commits the commands with the caller's transaction. This party's own are carried out in it."""
        me = self.store.party_id
        if remote := [(party, command) for party, command in commands if party != me]:
            outbox.post(self.store, job, remote)
        for party, command in commands:
            if party == me:
                emit(self.store, RunCommand(job, command))

    def post_to_initiator(self, job: Job, kind: type[Command], role: str, **fields: Any) -> None:
        common = {"job_id": job.job_id, "run": job.run, "digest": job.digest}
        self.post(job, [(job.initiator, kind(role=role, party_id=self.store.party_id, **common, **fields))])

    def ask_members(
        self,
        job_id: str,
        run: int,
        plan: Plan,
        kind: type[Command],
        parties: Collection[str],
        timeout_s: float | None = None,
        **fields: Any,
    ) -> Answers:
        """Asks each of the parties one question about a spec."""
        common = {"job_id": job_id, "run": run, "digest": plan.digest, "spec": plan.text, **fields}
        questions = [(party, kind(role=plan.role_of(party), party_id=party, **common)) for party in parties]
        return self.ask(questions, timeout_s)

    def ask(self, questions: Sequence[tuple[str, Command]], timeout_s: float | None = None) -> Answers:
        """Asks other parties, all at once or in turn, as the setting `fan_out` says."""
        assert not self.store.db.in_transaction, "no network call happens inside a transaction"
        by_party: dict[str, list[Command]] = {}
        for party, question in questions:
            by_party.setdefault(party, []).append(question)
        ask_one = partial(self._ask_one, timeout_s=timeout_s)
        if self.store.settings.fan_out == "serial" or len(by_party) < 2:
            replies = list(map(ask_one, by_party, by_party.values()))
        else:
            with ThreadPoolExecutor(len(by_party)) as pool:
                replies = list(pool.map(ask_one, by_party, by_party.values()))
        return Answers(dict(zip(by_party, replies, strict=True)))

    def _ask_one(self, party: str, questions: list[Command], timeout_s: float | None) -> list[Reply]:
        requests, replies = [encode(question) for question in questions], []
        try:
            for start in range(0, len(requests), BATCH_COMMANDS_MAX):
                replies += self.transport.send(party, requests[start : start + BATCH_COMMANDS_MAX], timeout_s)
        except LinkError as error:
            text = f"Party {party} is unreachable: {error.problem}."
            return [Reply(retcode=Code.UNREACHABLE, retmsg=text, data=error.remedy)] * len(questions)
        return replies
