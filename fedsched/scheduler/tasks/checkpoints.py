"""Finds a task's checkpoints on disk, and hands one on to the task's next version."""

from pathlib import Path
from typing import Any

from fedsched.core.errors import Invalid
from fedsched.db.models import Job, Task
from fedsched.operation.files import move
from fedsched.operation.job_saver import JobSaver
from fedsched.operation.store import Store

VERSIONS_SEARCHED_MAX = 1000


def _versions(task: Task) -> range:
    return range(task.version, max(-1, task.version - VERSIONS_SEARCHED_MAX), -1)


def _resume_file(store: Store, task: Task) -> Path | None:
    versions = _versions(task)
    files = (store.data.checkpoints(task.key._replace(version=v)) / str(task.resume_at) for v in versions)
    return next((file for file in files if file.exists()), None)


def carry_over(store: Store, task: Task) -> None:
    """Each version has a folder of its own, so what an older one saved later, or still saves, is never read."""
    if task.resume_at is None:
        return
    if (file := _resume_file(store, task)) is None:
        raise Invalid(f"its checkpoint {task.resume_at} is gone from the disk")
    if file.parent != (folder := store.data.checkpoints(task.key)):
        move(file, folder / file.name)  # Should the commit fail, it is found there too.
        store.remove_after_commit(file.parent)


def saved(store: Store, task: Task) -> list[int]:
    """The numbers of the checkpoints that the task's next version could resume at."""
    if task.started_ms is None:
        return [task.resume_at] if task.resume_at is not None and _resume_file(store, task) else []
    folder = store.data.checkpoints(task.key)
    names = [file.name for file in folder.iterdir()] if folder.exists() else []
    return sorted(int(name) for name in names if name.isdecimal() and int(name) < 2**31)


def still_valid(jobs: JobSaver, job: Job, saver: Task, used: dict[str, Any]) -> bool:
    """Whether the task that saved a checkpoint had these parameters, code, tables and terms, and today's inputs."""
    plan, seat = jobs.plan(job), saver.key.seat
    sources = (step for step in plan.upstream[saver.step] if seat in plan.seats[step])
    makers = (jobs.latest_task(job.job_id, step, seat) for step in sources)
    return saver.used == used and all(maker is not None and maker.run <= saver.run for maker in makers)


def last_started(jobs: JobSaver, task: Task) -> Task | None:
    """The task, or else its newest earlier version that was started."""
    versions = (jobs.task(task.key._replace(version=v)) for v in _versions(task))
    return next((each for each in versions if each is not None and each.started_ms is not None), None)
