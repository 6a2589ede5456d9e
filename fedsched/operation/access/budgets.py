"""Keeps account of the noisy sums that each partner has had of each table, and answers tasks' requests."""

import json
from dataclasses import dataclass

from peewee import fn

from fedsched.core.protocol.task_requests import (
    Answer,
    BoundaryRequest,
    MatchRecord,
    SeedRequest,
    TaskRequest,
    over_budget,
    receipt_for,
)
from fedsched.core.tasks import TaskKey
from fedsched.db.models import BudgetCharge, Job, StoredTable
from fedsched.db.prepared import tuples
from fedsched.operation.access import audit
from fedsched.operation.data.table_refs import job_named, versions_read
from fedsched.operation.data.tables import Tables
from fedsched.operation.job_saver import JobSaver
from fedsched.operation.store import Store
from fedsched.trust.task_tokens import TaskTokens

# Tables' names and versions.
Versions = list[tuple[str, str]]


def budgets_left(partner: str) -> dict[str, float]:
    """For each stored table whose present version the partner has had sums of, the share of its budget that is left."""
    query = (
        BudgetCharge.select(BudgetCharge.table_name, fn.SUM(BudgetCharge.share))
        .join(StoredTable, on=StoredTable.version == BudgetCharge.table_version)
        .where(BudgetCharge.partner == partner)
        .group_by(BudgetCharge.table_name)
    )
    return {name: round(max(0.0, 1 - spent), 4) for name, spent in tuples(query)}


@dataclass(frozen=True)
class Budgets:
    """Gives tasks the seeds of their noise. A seed is charged when it is first given, and is free after that."""

    store: Store
    jobs: JobSaver
    tables: Tables
    tokens: TaskTokens

    def answer(self, key: TaskKey, request: TaskRequest) -> Answer:
        with self.store.db.write():
            job = self.jobs.find(key.job_id)
            versions = self._versions(job)
            if isinstance(request, MatchRecord):
                details = {"step": key.step, "tables": [name for name in dict(versions) if name]}
                details |= request.model_dump(exclude={"kind"})
                audit.record(self.store, "ids.match", job.job_id, f"party:{request.partner}", **details)
                return Answer()
            if isinstance(request, BoundaryRequest):
                return _record_boundaries(versions, request)
            seed = self.tokens.derive(json.dumps([versions, self._lineage(job, key.step), request.digest]))
            return self._charge(key, versions, seed, request)

    def _versions(self, job: Job) -> Versions:
        """Sums count against every table that the job reaches, since columns are renamed and mixed on the way.

        Rows count against the version that they were read from, also after it has been replaced.
        """
        read = versions_read(job.job_id, self.store.party_id)
        for name in {*(job.origins or ())} - dict(read).keys():
            if not job_named(name):
                read.add((name, table.version if (table := self.tables.get(name)) else ""))
        return sorted(read) or [("", "")]

    def _lineage(self, job: Job, step: str) -> list[object]:
        """How the step's inputs were made.

        If only their values counted, then getting the same noise would tell a partner that a parameter of its
        choice had changed no cell.
        """
        plan, wanted = self.jobs.plan(job), set(self.jobs.plan(job).upstream[step])
        lineage: list[object] = []
        for name in reversed(plan.order):
            if name in wanted:
                wanted.update(plan.upstream[name])
                parameters = [plan.spec.parameters(name, *seat) for seat in plan.seats[name]]
                lineage.append([plan.spec.steps[name].uses, plan.working_seats[name], parameters])
        earlier = (self.jobs.get(job_id) for name in job.origins or () if (job_id := job_named(name)))
        return [*lineage, *(each.run for each in earlier if each)]

    def _charge(self, key: TaskKey, versions: Versions, seed: str, request: SeedRequest) -> Answer:
        """Charges every account, or none and says why."""
        accounts, paid = _accounts(versions, request.partners)
        (receipt, earlier), due = receipt_for(seed, request.series, paid), []
        for account, shares in zip(accounts, paid, strict=True):
            if receipt not in shares:
                spent = sum(shares.values())
                if refusal := over_budget(self.store.party_id, account["partner"], request, spent):
                    return Answer(refusal=refusal)
                due.append(account)
        for account in due:
            BudgetCharge.create(**account, receipt=receipt, share=request.share)
            details = {"step": key.step, "sums": request.sums, "share": round(request.share, 4)}
            actor = f"party:{account['partner']}"
            audit.record(
                self.store, "budget.spend", key.job_id, actor, table=account["table_name"], **details
            )
        return Answer(seed=seed, earlier=earlier)


def _accounts(versions: Versions, partners: list[str]) -> tuple[list[dict[str, str]], list[dict[str, float]]]:
    """The key of each partner's account for each table, and its shares by receipt."""
    accounts = [
        {"table_name": name, "table_version": version, "partner": partner}
        for partner in partners
        for name, version in versions
    ]
    charges = BudgetCharge.select(BudgetCharge.receipt, BudgetCharge.share)
    return accounts, [dict(tuples(charges.filter(**account))) for account in accounts]


def _record_boundaries(versions: Versions, request: BoundaryRequest) -> Answer:
    """They are kept as charges that cost nothing, so they last as long as the budget does."""
    accounts, paid = _accounts(versions, request.partners)
    answer, receipts = request.settle(paid)
    for account, shares in zip(accounts, paid, strict=True):
        for receipt in receipts - shares.keys():
            BudgetCharge.create(**account, receipt=receipt, share=0)
    return answer
