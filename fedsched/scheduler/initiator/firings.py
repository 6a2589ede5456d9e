"""Turns schedules' firings into jobs.

Any node may prepare a firing. The one whose transaction still finds it due commits it together with its job, so
neither a crash nor a second node can double or lose it.
"""

import logging
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from fnmatch import fnmatchcase
from functools import partial
from typing import NamedTuple

from fedsched.core.errors import Conflict, FedschedError, Forbidden, Invalid, NotFound, Unavailable
from fedsched.core.jobfile.draft import Draft, located
from fedsched.core.names import ID_PATTERN
from fedsched.core.protocol.reports import Findings
from fedsched.core.schedules import fill
from fedsched.core.spec.faults import refusal
from fedsched.core.spec.graph import check_graph
from fedsched.core.spec.plan import Plan
from fedsched.core.terms import Options
from fedsched.core.units import parse_moment, rfc3339
from fedsched.db.models import Firing, Schedule, StoredTable
from fedsched.db.prepared import Prepared
from fedsched.operation import schedules
from fedsched.operation.access import audit
from fedsched.operation.data import model_tags
from fedsched.operation.data.models import Models
from fedsched.operation.data.pipelines import Pipelines
from fedsched.operation.job_saver import JobSaver
from fedsched.operation.schedules import NewSchedule, Outcome, ScheduleHistory, Work
from fedsched.operation.store import Store
from fedsched.scheduler.dispatch import Dispatcher
from fedsched.scheduler.initiator.drafts import Drafts, JobSource, Prediction
from fedsched.scheduler.initiator.submission import Submission
from fedsched.scheduler.initiator.validation import Validation
from fedsched.trust.roles import Role

log = logging.getLogger(__name__)

_LATEST_MS = 200_000_000_000_000  # In the year 8307: any zone can still write it.
_OWED = Prepared(lambda: Firing.select().where(Firing.outcome == "owed").order_by(Firing.id).limit(1))
_NEXT = Prepared(lambda: Schedule.select().where(Schedule.next_ms >= 0).order_by(Schedule.next_ms).limit(1))


class _Checked(NamedTuple):
    """A firing's job, which this party has found no fault with."""

    draft: Draft
    plan: Plan
    findings: Findings


# Inside the transaction, takes the firing for this node. Returns None if it is no longer due.
_Claim = Callable[[Schedule], Firing | None]


@dataclass(frozen=True)
class Firings:
    """Adds schedules, and fires them when their time or their table comes, or when a user asks."""

    store: Store
    jobs: JobSaver
    dispatcher: Dispatcher
    models: Models
    pipelines: Pipelines
    drafts: Drafts
    validation: Validation
    submission: Submission

    def add(self, new: NewSchedule, user: str) -> ScheduleHistory:
        """Refuses work that makes no draft. Its tables may come later, so they are not looked for."""
        _check_form(new)
        if new.model is not None:
            new = self._for_model(new, new.model)
        now = datetime.fromtimestamp(self.store.now_ms() // 1000, schedules.zone_named(new.timezone))
        work, version, _ = self._pinned(_filled(new, now, new.on_upload and "some/table"))
        draft = self._draft(new.name, work)
        if faults := [*draft.faults, *(f for f in check_graph(draft.spec) if f.code == "param_missing")]:
            raise refusal(located(draft, faults))
        return schedules.add(self.store, new, user, version)

    def _for_model(self, new: NewSchedule, reference: str) -> NewSchedule:
        """Only a tag may move: `last` or a job's id is taken as the version that it means now."""
        with self.store.db.read():
            if model_tags.get(reference) is None:
                model = self.models.find(reference)
                new = new.model_copy(update={"model": f"{model.job_id}.{model.run}"})
        if new.on_upload and "{table}" not in new.model_dump_json() and all("=" in t for t in new.tables):
            return new.model_copy(update={"tables": ["{table}", *new.tables]})
        return new

    def fire(self) -> int | None:
        """Fires one schedule that is due. Returns when to call again; None if only a commit can make one due."""
        with self.store.db.read():
            owed, upcoming = _OWED.rows(Firing), _NEXT.rows(Schedule)
        now_ms = self.store.now_ms()
        first_ms: int | None = upcoming[0].next_ms if upcoming else None
        if not owed and (first_ms is None or first_ms > now_ms):
            return first_ms
        if owed:
            self._fire_owed(owed[0])
        if first_ms is not None and first_ms <= now_ms:
            due_ms = schedules.cron_of(upcoming[0]).newest(first_ms, now_ms)
            self._fire(upcoming[0], due_ms, None, partial(_claim_time, first_ms, due_ms))
        return now_ms

    def fire_for_upload(self, version: str) -> list[str]:
        """Fires what an upload owes before its reply goes out, and returns notes on what came of it."""
        of_upload = Firing.select().where(Firing.upload == version).order_by(Firing.id)
        with suppress(Unavailable):  # The table is stored, and the firings stay owed.
            with self.store.db.read():
                firings = list(of_upload.clone())
            for firing in firings:
                if firing.outcome == Outcome.OWED:
                    self._fire_owed(firing)
            with self.store.db.read():
                return [_told(Schedule.get(Schedule.id == f.schedule), f) for f in of_upload.clone()]
        return []

    def _fire_owed(self, firing: Firing) -> None:
        with self.store.db.read():
            row = Schedule.get_or_none(Schedule.id == firing.schedule)
        if row is not None:
            self._fire(row, firing.due_ms, firing.table, partial(_claim_owed, firing.id))

    def run(self, name: str, at: str | None, table: str | None, user: str) -> tuple[str, list[str]]:
        """Fires once more, paused or not. Returns what `Submission.submit` does, or raises why no job began."""
        with self.store.db.read():
            row = schedules.require(self.store, name)
            table = self._table_for(row, table)
        try:
            now_ms = self.store.now_ms()
            due_ms = now_ms if at is None else parse_moment(at, now_ms, schedules.zone_named(row.timezone))
        except ValueError as error:
            raise Invalid(f"{error}.") from None
        if not 0 <= due_ms <= _LATEST_MS:
            raise Invalid(f"A schedule cannot run for {at!r}.", "Give a time from 1970 on, and before 8000.")

        def claim(current: Schedule) -> Firing:
            return Firing(schedule=current.id, due_ms=due_ms, table=table)

        firing, checked = self._fire(row, due_ms, table, claim, user)
        if firing is None:
            raise NotFound(f"Party {self.store.party_id} has just removed schedule {name}.")
        if firing.outcome == Outcome.SKIPPED:
            raise Conflict(_told(row, firing), code="skipped")
        if isinstance(checked, FedschedError):
            raise checked
        assert firing.job_id is not None
        return firing.job_id, self.submission.hear(firing.job_id, checked.draft, checked.findings)

    def _table_for(self, row: Schedule, table: str | None) -> str | None:
        """The table that a user names, or else the newest that would have fired the schedule."""
        if row.on_upload is None:
            if table is not None:
                raise Invalid(f"Schedule {row.name} fires by the clock, and has no table.", "Omit --table.")
            return None
        stored = StoredTable.select(StoredTable.name).order_by(StoredTable.created_ms.desc())
        for name in (each.name for each in list(stored)):
            if fnmatchcase(name, row.on_upload) and table in (None, name):
                return str(name)
        which = "" if table is None else f" {table[:255]!r}"
        raise NotFound(
            f"Party {self.store.party_id} has no table{which} that matches {row.on_upload!r}.",
            "See `fedsched table list`.",
        )

    def _fire(
        self, row: Schedule, due_ms: int, table: str | None, claim: _Claim, actor: str | None = None
    ) -> tuple[Firing | None, _Checked | FedschedError]:
        """Only an outage is tried again. Any other error would come again, so it refuses this firing."""
        acting = self.store.actor.set(actor or row.user)
        try:
            try:
                checked = self._check(row, due_ms, table)
                return self._commit(row.id, claim, checked), checked
            except Unavailable:
                raise
            except FedschedError as error:
                refused = error
            except Exception as error:
                log.exception("Schedule %s could not fire.", row.name)
                text = f"Party {self.store.party_id} could not make the job ({type(error).__name__})."
                refused = FedschedError(text, "Its server's log has the details.")
            return self._commit(row.id, claim, refused), refused
        finally:
            self.store.actor.reset(acting)

    def _commit(self, schedule_id: str, claim: _Claim, checked: _Checked | FedschedError) -> Firing | None:
        store = self.store
        with self.dispatcher.write():
            row = Schedule.get_or_none(Schedule.id == schedule_id)
            if row is None or (firing := claim(row)) is None:
                return None
            if isinstance(checked, _Checked) and not schedules.user_may_run(row):
                raise Forbidden(
                    f"Schedule {row.name} runs as {row.user}, whose token at party {store.party_id} was revoked.",
                    f"`fedsched schedule resume {row.name}` makes it yours.",
                )
            last = self.jobs.get(row.last_job) if row.last_job else None
            if last is not None and last.ended_ms is None and not last.deleted:
                reason = f"Job {last.job_id}, of the last firing, had not ended."
                schedules.conclude(store, row, firing, Outcome.SKIPPED, reason)
            elif isinstance(checked, FedschedError):
                schedules.conclude(store, row, firing, Outcome.REFUSED, str(checked))
            else:
                job = self.submission.begin(checked.draft, checked.plan, row.user)
                firing.job_id = row.last_job = job.job_id
                due = rfc3339(firing.due_ms)
                audit.record(
                    store, "schedule.fire", job.job_id, name=row.name, due_at=due, table=firing.table
                )
                schedules.conclude(store, row, firing, Outcome.STARTED, firing.reason)
                if job.ended_ms is not None:
                    schedules.job_refused(store, job)
        return firing

    def _check(self, row: Schedule, due_ms: int, table: str | None) -> _Checked:
        time = datetime.fromtimestamp(due_ms // 1000, schedules.zone_named(row.timezone))
        with self.store.db.read():
            work, version, author = self._pinned(_filled(Work(**row.work), time, table))
            if work.given and version != row.first_version:
                self._check_covered(row, work, version, author)
        draft = self._draft(row.name, work)
        return _Checked(draft, *self.validation.check_here(draft))

    def _check_covered(self, row: Schedule, work: Work, version: str, author: str) -> None:
        """No submitter may choose what runs under an admin's terms, by adding a version or by deleting one."""
        if not schedules.has_role(author, Role.ADMIN):
            which = f"{author} put in its place"
        elif work.pipeline and self.pipelines.show(version).created_at < rfc3339(row.created_ms):
            which = "is older than the version that they were given for"
        else:
            return
        raise Forbidden(
            f"The schedule's --allow and --min-rows do not cover {version}, which {which}.",
            f"An admin of party {self.store.party_id} can {'tag that model, or ' if work.model else ''}add the schedule anew.",
        )

    def _pinned(self, work: Work) -> tuple[Work, str, str]:
        """The work with the version that its pipeline or tag means now, that version, and who chose it."""
        if work.pipeline is not None:
            pipeline = self.pipelines.show(work.pipeline)
            version = f"{pipeline.name}@{pipeline.version}"
            return work.model_copy(update={"pipeline": version}), version, pipeline.created_by
        reference = work.model or ""
        with self.store.db.read():
            tag = None if "." in reference else model_tags.require(self.store, reference)
            model = self.models.find(reference)
        version = f"{model.job_id}.{model.run}"
        return work.model_copy(update={"model": version}), version, tag.tagged_by if tag else ""

    def _draft(self, name: str, work: Work) -> Draft:
        options = Options(allow=work.allow, min_rows=work.min_rows)
        values = work.model_dump(include={"params", "assignments"})
        if work.model is None:
            draft = self.drafts.draft(JobSource(pipeline=work.pipeline, **values), options)
        else:
            wanted = Prediction(tables=work.tables, step=work.step, **values)
            draft = self.drafts.prediction(work.model, wanted, options)
        return replace(draft, spec=draft.spec.model_copy(update={"experiment": name}))


def _check_form(new: NewSchedule) -> None:
    if not re.fullmatch(ID_PATTERN, new.name):
        hint = "Use up to 64 letters, digits, '.', '_' and '-', and begin with a letter or digit."
        raise Invalid(f"{new.name[:80]!r} cannot be a schedule's name.", hint)
    if (new.cron is None) == (new.on_upload is None):
        raise Invalid("A schedule needs one thing to fire on.", "Give either --cron or --on-upload.")
    if (new.pipeline is None) == (new.model is None):
        raise Invalid("A schedule needs one thing to run.", "Give either --pipeline or --model.")
    if new.model is None and (new.tables or new.step):
        raise Invalid("--table and --step are for a model.", "Give a pipeline its table as KEY=VALUE.")
    if new.on_upload is not None and not re.fullmatch(r"(?=.*[/*])[\w.+*?!/\[\]-]+", new.on_upload):
        hint = "Tables are named NAMESPACE/NAME: write it like 'applicants/*'."
        raise Invalid(f"No table's name can match {new.on_upload!r}.", hint)


def _filled(work: Work, time: datetime, table: str | None) -> Work:
    values = work.model_dump(include={"tables", "params", "assignments"})
    return work.model_copy(update=fill(values, time, table))


def _claim_time(first_ms: int, due_ms: int, row: Schedule) -> Firing | None:
    if row.next_ms != first_ms:
        return None
    row.fired_ms, row.next_ms = due_ms, schedules.cron_of(row).after(due_ms)
    missed = (
        f"The firings from {rfc3339(first_ms)} until this one were missed." if first_ms < due_ms else None
    )
    return Firing(schedule=row.id, due_ms=due_ms, reason=missed)


def _claim_owed(firing_id: int, row: Schedule) -> Firing | None:
    return Firing.get_or_none(
        Firing.id == firing_id, Firing.schedule == row.id, Firing.outcome == Outcome.OWED
    )


def _told(row: Schedule, firing: Firing) -> str:
    if firing.outcome == Outcome.STARTED:
        return f"Schedule {row.name} started job {firing.job_id}."
    which = f"--table {firing.table}" if firing.table else f"--at {rfc3339(firing.due_ms)}"
    later = f"`fedsched schedule run {row.name} {which}` makes up for it."
    return f"The firing of schedule {row.name} was {firing.outcome}. {firing.reason} {later}"
