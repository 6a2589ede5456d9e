"""Gives a sweep's jobs their turns, and tags the best model when the last has ended."""

from dataclasses import dataclass

from fedsched.core.coordination.state import EndRequested, Opened
from fedsched.core.errors import FedschedError
from fedsched.core.status import Reason, Status
from fedsched.db.models import Job, Sweep
from fedsched.operation.access import sweeps
from fedsched.operation.data import model_tags
from fedsched.operation.data.models import Models
from fedsched.operation.job_saver import JobSaver
from fedsched.operation.store import Store
from fedsched.operation.views.sweeps import Goal, SweepViews
from fedsched.scheduler.initiator.coordinator import Coordinator


@dataclass(frozen=True)
class SweepTurns:
    """Moves a sweep on in the commit in which one of its jobs has, so it needs no timer and no recovery."""

    store: Store
    jobs: JobSaver
    coordinator: Coordinator
    views: SweepViews
    models: Models

    def after(self, moved: Job) -> None:
        """Inside `Dispatcher.write`, when a job has started, finished a step or ended."""
        sweep = sweeps.listing(moved.job_id, moved.initiator, self.jobs.plan(moved))
        if sweep is None or sweep.stopped or (goal := Goal(**sweep.goal)).outcome is not None:
            return
        jobs = self.views.jobs_of(sweep)
        live = [job for job in jobs if job.ended_ms is None]
        withheld = [job for job in live if sweeps.is_withheld(job)]
        goal.begun |= any(job.started_ms is not None for job in jobs)
        if not live:
            goal.outcome = self._conclude(sweep, goal)
        elif goal.begun:
            ready = (job for job in withheld if self._shared_steps_are_done(job, goal))
            for _, job in zip(range(goal.at_once - len(live) + len(withheld)), ready, strict=False):
                self.coordinator.handle(job, Opened(job.user))
        elif moved.job_id == sweep.id and moved.ended_ms is not None:
            # Some party may never have agreed, and must not be asked again for each job.
            goal.outcome = f"The sweep's first job did not start. {moved.reason['text']}"
            for job in withheld:
                self.coordinator.handle(job, EndRequested(Status.CANCELED, Reason(text=goal.outcome)))
        if goal.outcome is not None and any(map(sweeps.is_withheld, jobs)):
            sweeps.announce_end(self.store, self.jobs, sweep)
        if goal.model_dump() != sweep.goal:
            sweep.goal = goal.model_dump()
            sweep.save()

    def _shared_steps_are_done(self, job: Job, goal: Goal) -> bool:
        plan = self.jobs.plan(job)
        source = self.jobs.get(plan.spec.reuse) if plan.spec.reuse else None
        if source is None or source.deleted or source.ended_ms is not None:
            return True
        tasks = (
            self.jobs.latest_task(source.job_id, step, seat)
            for step in reversed(goal.shared.get(job.job_id, ()))
            for seat in plan.seats[step]
        )
        return all(task is not None and Status(task.status).good for task in tasks)

    def _conclude(self, sweep: Sweep, goal: Goal) -> str:
        if (best := self.views.view(sweep).best) is None:
            return self.views.why_no_best(sweep, goal.metric)
        text = f"Job {best} has the best {goal.metric}."
        if goal.tag is None:
            return text
        actor = self.store.actor.set(self.jobs.find(best).user)
        try:
            model_tags.put(self.store, goal.tag, self.models.find(best))
        except FedschedError as error:
            goal.untagged = True
            return f"{text} It was not tagged {goal.tag}: {error.message}"
        finally:
            self.store.actor.reset(actor)
        return f"{text} Its model is tagged {goal.tag}."
