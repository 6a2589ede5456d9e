"""Ends the jobs that were live when a backup was made. Both functions run inside a write transaction.

The partners' state is newer than the backup, so nothing in it may be sent or resumed. They learn of these
endings by asking: a member after its initiator's silence, an initiator with its heartbeat.
"""

from fedsched.core.coordination.state import State
from fedsched.core.protocol.reports import Consent, Reservation
from fedsched.core.status import LIVE, Reason, Status
from fedsched.core.tasks import TaskKey
from fedsched.db.models import Job, Node, Outbox, SavedModel, StoredTable, Sweep, Task
from fedsched.operation.access import sweeps
from fedsched.operation.data import model_tags
from fedsched.operation.data.tables import Tables
from fedsched.operation.job_saver import JobSaver
from fedsched.operation.store import Store

VERSIONS_SKIPPED = 1000


def end_all(store: Store, backed_up_at: str) -> tuple[list[str], int]:
    """Returns the jobs that it ended, and how many commands it dropped."""
    jobs, me = JobSaver(store), store.party_id
    text = f"Party {me} was restored from a backup of {backed_up_at}, when this had not finished."
    # A job that has ended can still have tasks that were being stopped.
    with_live_tasks = Task.select(Task.job_id).where(Task.status.in_(sorted(LIVE)))
    live = Job.status.in_(sorted(LIVE)) | (Job.hold != Reservation.NONE) | Job.job_id.in_(with_live_tasks)
    ended = []
    for job in jobs.select(~Job.deleted, live):
        if job.ended_ms is None and job.initiator == me:
            _skip_versions(jobs, job)
        for task in jobs.tasks(job):
            if task.status in LIVE:
                jobs.change_task(job, task, status=Status.CANCELED, reason=text, stopping=None)
        jobs.change(job, hold=Reservation.NONE, cores=0)
        if job.ended_ms is None:
            remedy = f"`fedsched job rerun {job.job_id}` goes on from the steps that had finished."
            _fail(jobs, job, Reason(text=text, remedy=remedy, party_id=me))
            ended.append(job.job_id)
    Node.delete().execute()
    dropped = Outbox.delete().execute()
    # Jobs that ran after the backup are forgotten, so no earlier approval may cover them again.
    for sweep in list(Sweep.select().where(Sweep.stopped.is_null())):
        over = jobs.select(Job.job_id.in_(sorted(set(sweep.digests) - set(ended))))
        if len(over) < len(sweep.digests) and not (sweep.goal and sweep.goal["outcome"]):
            sweep.stopped = text
            sweep.save()
            sweeps.announce_end(store, jobs, sweep)
    return ended, dropped


def _skip_versions(jobs: JobSaver, job: Job) -> None:
    """Partners may have run versions that the backup does not know, and would answer a rerun with those.

    A rerun counts on from a step's highest version, so each unfinished step gets one beyond them all.
    """
    plan, latest = jobs.plan(job), jobs.latest_tasks(job)
    highest = max((task.version for task in jobs.tasks(job)), default=0)
    for step in plan.order:
        tasks = [latest.get((step, seat)) for seat in plan.seats[step]]
        if not all(task is not None and Status(task.status).good for task in tasks):
            for seat in plan.seats[step]:
                jobs.add_task(job, TaskKey(job.job_id, step, highest + VERSIONS_SKIPPED, *seat))


def _fail(jobs: JobSaver, job: Job, reason: Reason) -> None:
    if job.coordination is None:
        jobs.change(job, consent=Consent.REFUSED, findings={"reason": reason.model_dump()})
    else:
        ending = {"status": Status.FAILED, "reason": reason, "ready": [], "active": {}, "blocked": {}}
        state = State.model_validate_json(job.coordination).model_copy(update=ending)
        jobs.change(job, verdict=True, coordination=state.model_dump_json(exclude_defaults=True))
    jobs.set_status(job, Status.FAILED, reason)


def forget_missing(store: Store, missing: list[str]) -> list[str]:
    """Removes the tables and models whose files the backup lacks, and names them."""
    lost = []
    for table in list(StoredTable.select()):
        if store.relative(Tables(store).file(table.version)) in missing:
            table.delete_instance()
            lost.append(f"table {table.name}")
    for model in list(SavedModel.select(SavedModel.version)):
        folder = f"{store.relative(store.data.model(model.version))}/"
        if any(f"{path}/".startswith(folder) for path in missing):
            model.delete_instance()
            for name in model_tags.names(model.version):
                model_tags.remove(store, name)
            lost.append(f"model {model.version}")
    return lost
