"""The only writer of Job and Task rows.

Within a transaction each row is loaded once and written once, at the end, however many commands touch it.
"""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any

from fedsched.core.errors import Invalid, NotFound
from fedsched.core.protocol.reports import Consent, Reservation, TaskFact
from fedsched.core.spec.plan import Plan
from fedsched.core.status import JOB_MOVES, TASK_MOVES, Reason, Status
from fedsched.core.tasks import Seat, TaskKey
from fedsched.core.tracing.timings import mark_waits
from fedsched.db.models import FateFiles, Job, Metric, Node, Spec, Task, TracePart
from fedsched.db.prepared import Prepared, insert, save
from fedsched.operation import schedules, webhooks
from fedsched.operation.store import Store
from fedsched.operation.tracing.requests import RequestTimes

PLANS_KEPT = 256
_VISIBLE = frozenset(
    {"status", "reason", "progress", "run", "consent", "model", "cut_off", "deleted", "absent"}
)


def _of_seat(job_id: str, step: str, role: str, party_id: str) -> Any:
    return Task.select().where(
        Task.job_id == job_id, Task.step == step, Task.role == role, Task.party_id == party_id
    )


_JOB = Prepared(lambda job_id: Job.select().where(Job.job_id == job_id))
_SPEC = Prepared(lambda job_id, run: Spec.select(Spec.text).where(Spec.job_id == job_id, Spec.run == run))
_TASK = Prepared(
    lambda job_id, step, version, *seat: _of_seat(job_id, step, *seat).where(Task.version == version)
)
_LATEST_TASK = Prepared(lambda *place: _of_seat(*place).order_by(Task.version.desc()).limit(1))
_TASKS = Prepared(lambda job_id: Task.select().where(Task.job_id == job_id))
_LIVE_TASKS = Prepared(lambda job_id: Task.select().where(Task.live_job == job_id))


@dataclass
class _Loaded:
    """The rows that one transaction has loaded."""

    jobs: dict[str, Job] = field(default_factory=dict)
    tasks: dict[TaskKey, Task] = field(default_factory=dict)
    with_live_tasks: set[str] = field(default_factory=set)
    changed: set[str] = field(default_factory=set)
    waits_before: dict[str, str] = field(default_factory=dict)


class JobSaver:
    """Loads and changes jobs and tasks, inside the caller's transaction."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self.request_times = RequestTimes(store)
        self.parse = lru_cache(PLANS_KEPT)(Plan)
        self._plan = lru_cache(PLANS_KEPT)(self._load_plan)

    @property
    def _loaded(self) -> _Loaded:
        transaction = self._store.db.transaction
        if self not in transaction.cache:
            transaction.cache[self] = _Loaded()
            transaction.before_commit.append(self.flush)
        loaded: _Loaded = transaction.cache[self]
        return loaded

    def flush(self) -> None:
        """Needed before any query that looks at rows which this transaction may have changed."""
        loaded = self._loaded
        for row in (*loaded.jobs.values(), *loaded.tasks.values()):
            if row._dirty:
                save(row)

    @contextmanager
    def savepoint(self) -> Iterator[None]:
        """If the block raises, the database and the loaded rows are as before it. Callers keep their objects."""
        loaded = self._loaded
        before = {name: copy(value) for name, value in vars(loaded).items()}
        rows: list[Any] = [*loaded.jobs.values(), *loaded.tasks.values()]
        values = [(row.__data__.copy(), row._dirty.copy()) for row in rows]
        try:
            with self._store.db.savepoint():
                yield
        except Exception:
            vars(loaded).update(before)
            for row, (data, dirty) in zip(rows, values, strict=True):
                row.__data__, row._dirty = data, dirty
            raise

    def get(self, job_id: str) -> Job | None:
        """Tombstones are found too."""
        jobs = self._loaded.jobs
        if job_id not in jobs:
            jobs.update((job_id, row) for row in _JOB.rows(Job, job_id) if row.job_id == job_id)
        return jobs.get(job_id)

    def find(self, reference: str) -> Job:
        """The job that a user means by an id, the start of one, or `last`."""
        if (job := self.get(reference)) is not None and not job.deleted:
            return job
        query = Job.select().where(~Job.deleted)
        if reference == "last":
            found = list(query.order_by(Job.id.desc()).limit(1))
        else:
            found = list(query.where(Job.job_id > reference, Job.job_id < f"{reference}~").limit(2))
        if len(found) > 1:
            raise Invalid(f"Several jobs begin with {reference!r}.", "Give more of the id.")
        if not found or job is not None:
            what = "has deleted" if job is not None else "has no"
            raise NotFound(
                f"Party {self._store.party_id} {what} job {reference!r}.", "See `fedsched job list`."
            )
        return self._loaded.jobs.setdefault(found[0].job_id, found[0])

    def select(self, *conditions: Any) -> list[Job]:
        self.flush()
        # Sorted here, so that the database picks its index for the conditions and not for the order.
        rows = sorted(Job.select().where(*conditions), key=lambda row: row.id)
        return [self._loaded.jobs.setdefault(row.job_id, row) for row in rows]

    def owned_by(self, node: str, job_ids: Iterable[str]) -> list[Job]:
        return [job for job in map(self.get, dict.fromkeys(job_ids)) if job is not None and job.owner == node]

    def leads(self, job: Job) -> bool:
        """Whether this party is the job's initiator."""
        return bool(job.initiator == self._store.party_id)

    def plan(self, job: Job) -> Plan:
        return self._plan(job.job_id, job.run, job.digest).keeping((job.agreement or {}).get("packages"))

    def _load_plan(self, job_id: str, run: int, digest: str) -> Plan:
        return self.parse(_SPEC.tuples(job_id, run)[0][0])

    def open(
        self, job_id: str, plan: Plan, run: int, initiator: str, user: str, redo: Collection[str] = ()
    ) -> Job:
        """Makes a job, or begins its next run."""
        store, spec = self._store, plan.spec
        fresh = {
            "run": run,
            "digest": plan.digest,
            "status": Status.WAITING,
            "reason": None,
            "progress": 0,
            "started_ms": None,
            "ended_ms": None,
            "verdict": False,
            "update_number": 0,
            "model": None,
            "absent": None,
            "consent": Consent.UNKNOWN,
            "findings": None,
            "agreement": None,
            "heard_ms": store.now_ms(),
            "cut_off": None,
            "hold": Reservation.NONE,
            "turn": 0,
            "cores": 0,
            "rank": -spec.priority,
            "insists": False,
            "overtaken": 0,
        }
        insert(Spec, [{"job_id": job_id, "run": run, "text": plan.text}])
        if (job := self.get(job_id)) is None:
            names = {"name": spec.name, "experiment": spec.experiment, "parties": spec.parties}
            job = Job(
                job_id=job_id, initiator=initiator, user=user, created_ms=store.now_ms(), **names, **fresh
            )
            job.owner = store.node
            self._loaded.jobs[job_id] = job
            self._loaded.with_live_tasks.add(job_id)
            self.announce(job)
            return job
        # Its old node may still have commands of the last run to deliver, and those must go first.
        owner_lives = Node.select().where(Node.id == job.owner).exists()
        self.change(job, owner=job.owner if owner_lives else store.node, opened_ms=store.now_ms(), **fresh)
        for task in self.tasks(job):
            if task.step in redo or task.step not in spec.steps:
                task.superseded = True
        return job

    def change(self, job: Job, **fields: Any) -> None:
        for name, value in fields.items():
            if getattr(job, name) != value:
                setattr(job, name, value)
                if name in _VISIBLE:
                    self.announce(job)
        if ("consent" in fields or "hold" in fields) and job.initiator != self._store.party_id:
            self.note_waits(job, [(self._store.party_id, job.consent, job.hold, False)])

    def note_waits(self, job: Job, members: Iterable[tuple[str, str, str, bool]]) -> None:
        """For the trace: each party's consent and hold, and whether it is unreachable. The initiator notes all.

        A wait that ends in the transaction that began it leaves no mark.
        """
        waits = ",".join(
            f"{'unreachable' if down else 'approval' if consent == Consent.HELD else 'cores'}:{party}"
            for party, consent, hold, down in (members if job.ended_ms is None else ())
            if down or consent == Consent.HELD or hold == Reservation.QUEUED
        )
        if waits or job.waits:
            before = self._loaded.waits_before.setdefault(job.job_id, job.waits or "")
            self.change(job, waits=mark_waits(before, waits, self._store.now_ms()) or None)

    def set_status(self, job: Job, status: Status, reason: Reason | None = None) -> None:
        before, now_ms = Status(job.status), self._store.now_ms()
        assert status is before or status in JOB_MOVES.get(before, ()), (
            f"job {job.job_id}: {before} to {status}"
        )
        self.change(job, status=status, reason=reason and reason.model_dump(exclude_defaults=True))
        if status is Status.RUNNING and job.started_ms is None:
            job.started_ms = now_ms
        if status.ended and job.ended_ms is None:
            self.change(job, ended_ms=now_ms, wake_ms=None, cut_off=None)
            self.note_waits(job, ())
            self.request_times.save(job.job_id)
        if status.ended and status is not before:
            webhooks.notify(self._store, "job.ended", job)
            if status is Status.FAILED and job.started_ms is None and job.run == 0 and self.leads(job):
                schedules.job_refused(self._store, job)

    def wake_at(self, job: Job, at_ms: int | None) -> None:
        if at_ms is not None and (job.wake_ms is None or at_ms < job.wake_ms):
            if job.owner == self._store.node:
                self._store.after_commit(partial(self._store.signals.timer_set, at_ms))
            else:
                self.wake_owner(job)
        self.change(job, wake_ms=at_ms)

    def wake_owner(self, job: Job) -> None:
        self._store.after_commit(partial(self._store.signals.wake_node, job.owner, job.job_id))

    def announce(self, job: Job) -> None:
        if job.job_id not in self._loaded.changed:
            self._loaded.changed.add(job.job_id)
            job.revision += 1
            self._store.after_commit(
                lambda: self._store.signals.job_changed(job.job_id, job.ended_ms is not None)
            )

    def mark_deleted(self, job: Job) -> tuple[int, int]:
        """Leaves only what answers a late command. Returns the counts of tasks and metrics removed."""
        blank = {
            "name": "",
            "experiment": "",
            "user": "",
            "findings": None,
            "coordination": None,
            "requester": None,
            "waits": None,
            "absent": None,
            "model": None,
        }
        self.change(job, deleted=True, idempotency_key=None, ended_ms=None, wake_ms=None, **blank)
        self.flush()
        TracePart.delete().where(TracePart.job_id == job.job_id).execute()
        Spec.delete().where(Spec.job_id == job.job_id).execute()
        FateFiles.delete().where(FateFiles.job_id == job.job_id).execute()
        return (
            Task.delete().where(Task.job_id == job.job_id).execute(),
            Metric.delete().where(Metric.job_id == job.job_id).execute(),
        )

    def task(self, key: TaskKey) -> Task | None:
        if key not in self._loaded.tasks:
            self._remember(_TASK, *key)
        return self._loaded.tasks.get(key)

    def latest_task(self, job_id: str, step: str, seat: Seat) -> Task | None:
        """The version that counts, if the step has been started since the last rerun chose it."""
        self.flush()
        found = self._remember(_LATEST_TASK, job_id, step, *seat)
        return found[0] if found and not found[0].superseded else None

    def tasks(self, job: Job) -> list[Task]:
        """Every version of every task that this party knows of, oldest first."""
        self.flush()
        return sorted(self._remember(_TASKS, job.job_id), key=lambda task: task.id)

    def latest_tasks(self, job: Job) -> dict[tuple[str, Seat], Task]:
        latest = {
            (task.step, task.key.seat): task for task in sorted(self.tasks(job), key=lambda t: t.version)
        }
        return {place: task for place, task in latest.items() if not task.superseded}

    def live_tasks(self, job: Job) -> list[Task]:
        """This party's tasks of the job that have not ended."""
        loaded = self._loaded
        if job.job_id not in loaded.with_live_tasks:
            loaded.with_live_tasks.add(job.job_id)
            self._remember(_LIVE_TASKS, job.job_id)
        return [task for task in loaded.tasks.values() if task.live_job == job.job_id]

    def _remember(self, query: Prepared, *arguments: Any) -> list[Task]:
        return [self._loaded.tasks.setdefault(row.key, row) for row in query.rows(Task, *arguments)]

    def add_task(self, job: Job, key: TaskKey, **fields: Any) -> Task:
        own = key.party_id == self._store.party_id
        task = Task(
            **key._asdict(),
            run=job.run,
            status=Status.WAITING,
            live_job=job.job_id if own else None,
            **fields,
        )
        self._loaded.tasks[key] = task
        self.announce(job)
        task.revision = job.revision
        return task

    def change_task(self, job: Job, task: Task, **fields: Any) -> None:
        if (status := fields.get("status")) is not None:
            assert status in TASK_MOVES.get(Status(task.status), ()), f"{task.key}: {task.status} to {status}"
            if status is Status.RUNNING:
                fields.setdefault("started_ms", self._store.now_ms())
            if status.ended:
                fields = {"ended_ms": self._store.now_ms(), **fields, "live_job": None}
        for name, value in fields.items():
            setattr(task, name, value)
        self.announce(job)
        task.revision = job.revision

    def record_fact(self, job: Job, fact: TaskFact) -> bool:
        """Keeps what another party says of its task, unless that is old news."""
        task = self.task(fact.key(job.job_id))
        if task is None or fact.status not in TASK_MOVES.get(Status(task.status), ()):
            return False
        times = {"started_ms": fact.started_ms, "ended_ms": fact.ended_ms}
        self.change_task(job, task, status=fact.status, reason=fact.reason, lost=fact.lost, **times)
        return True
