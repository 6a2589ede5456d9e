"""Watches a job's initiator from a member, and acts when it falls silent."""

from dataclasses import dataclass

from fedsched.core.coordination.member_rules import Contact, Silence, on_silence
from fedsched.core.protocol.reports import Reservation
from fedsched.core.status import Status
from fedsched.core.units import format_duration
from fedsched.db.models import Job
from fedsched.operation.job_saver import JobSaver
from fedsched.operation.store import Store
from fedsched.scheduler.member.cores import Cores
from fedsched.scheduler.member.reports import Reports
from fedsched.scheduler.tasks.controller import TaskController
from fedsched.scheduler.tasks.launcher import Launcher

# Noting every word from the initiator would cost a write for each; deadlines need no such precision.
HEARD_PRECISION_MS = 250


@dataclass(frozen=True)
class Liveness:
    """Applies `member_rules.on_silence`, inside `Dispatcher.write`."""

    store: Store
    jobs: JobSaver
    reports: Reports
    cores: Cores
    tasks: TaskController
    launcher: Launcher

    def hear(self, job: Job) -> None:
        """The initiator has just been heard from."""
        stale = abs(self.store.now_ms() - job.heard_ms) >= HEARD_PRECISION_MS
        if stale and job.ended_ms is None and not self.jobs.leads(job):
            self.restart(job, job.cut_off)

    def restart(self, job: Job, cut_off: str | None = None) -> None:
        """Counts the silence from now."""
        now_ms = self.store.now_ms()
        self.jobs.change(job, heard_ms=now_ms, cut_off=cut_off)
        self.jobs.wake_at(job, now_ms + 2 * self.store.settings.rules.heartbeat_ms)

    def link_changed(self, job: Job, problem: str | None) -> None:
        self.jobs.change(job, cut_off=problem)
        self.tick(job)

    def leave_line(self, initiator: str) -> None:
        """An offer of cores to a party that cannot be reached would only keep them from others."""
        for job in self.cores.in_line(initiator):
            self._free_cores(job)

    def tick(self, job: Job) -> None:
        contact = Contact(
            heard_ms=job.heard_ms,
            cut_off=job.cut_off is not None,
            polled=self.reports.is_polled(job),
            started=job.started_ms is not None,
            busy=job.hold == Reservation.HELD or bool(self.jobs.live_tasks(job)),
        )
        response, wake_ms = on_silence(contact, self.store.settings.rules, self.store.now_ms())
        match response:
            case Silence.STOP_TASKS:
                limit = format_duration(self.store.settings.peer_timeout)
                text = f"party {self.store.party_id} had not heard from the initiator for {limit}, its `peer_timeout`"
                self.tasks.stop_all(job, Status.FAILED, text, lost=True)
                self._free_cores(job)
            case Silence.FREE_CORES:
                self._free_cores(job)
            case Silence.ASK:
                self.reports.send_state(job, even_if_polled=True)
        self.jobs.wake_at(job, wake_ms)

    def _free_cores(self, job: Job) -> None:
        if job.hold != Reservation.NONE:
            self.cores.release(job)
            self.reports.send_state(job)
            self.launcher.launch_ready(job)
