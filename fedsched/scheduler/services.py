"""One party's scheduler, put together. It starts no thread, so several can be driven in one process."""

from fedsched.core.coordination import state as events
from fedsched.core.protocol import commands
from fedsched.core.protocol.commands import Command
from fedsched.core.protocol.encoding import Reply
from fedsched.db.models import Job
from fedsched.operation.access.audit_reads import AuditReads
from fedsched.operation.access.grants import Grants
from fedsched.operation.access.peers import Peers
from fedsched.operation.access.quotas import Quotas
from fedsched.operation.data.deletion import Deletion
from fedsched.operation.data.models import Models
from fedsched.operation.data.pipelines import Pipelines
from fedsched.operation.data.results import Results
from fedsched.operation.data.table_refs import TableRefs
from fedsched.operation.data.tables import Tables
from fedsched.operation.job_saver import JobSaver
from fedsched.operation.store import Store
from fedsched.operation.views.experiments import Experiments
from fedsched.operation.views.jobs import JobViews
from fedsched.scheduler.authority import is_for_initiator
from fedsched.scheduler.delivery import Delivery
from fedsched.scheduler.dispatch import Change, Inbox, Question
from fedsched.scheduler.federated import FederatedScheduler
from fedsched.scheduler.initiator.coordinator import Coordinator
from fedsched.scheduler.initiator.drafts import Drafts
from fedsched.scheduler.initiator.rerun import Reruns
from fedsched.scheduler.initiator.submission import Submission
from fedsched.scheduler.member.approval import Approvals
from fedsched.scheduler.member.cores import Cores
from fedsched.scheduler.member.handlers import Membership
from fedsched.scheduler.member.preflight import Examiner
from fedsched.scheduler.sharing.traces import Traces
from fedsched.scheduler.sharing.tracker import Tracker
from fedsched.scheduler.tasks.controller import TaskController
from fedsched.scheduler.tasks.inputs import Orders
from fedsched.scheduler.tasks.messages import MessageReceiver, MessageSender
from fedsched.scheduler.tasks.runner import Runner
from fedsched.scheduler.timers import Upkeep
from fedsched.scheduler.user_actions import UserActions
from fedsched.transport.interface import LinkError, Transport
from fedsched.worker.engine import Engine


class Services:
    def __init__(
        self, store: Store, peers: Peers, transport: Transport, engine: Engine, parallel: bool = True
    ) -> None:
        self.store, self.peers, self.transport, self.engine = store, peers, transport, engine
        self.jobs = jobs = JobSaver(store)
        self.grants = Grants(store, peers)
        self.tables = Tables(store)
        self.models = Models(store, jobs)
        self.quotas = quotas = Quotas(store, jobs)
        sources = TableRefs(store, jobs, self.tables)
        self.results = Results(store, jobs)
        self.examiner = examiner = Examiner(
            store, jobs, engine, peers, self.grants, self.tables, sources, self.models
        )
        self.views = JobViews(store, jobs, examiner.footprint)
        self.deletion = Deletion(store, jobs, self.tables, self.models, quotas, examiner.tables_named)

        self.federated = federated = FederatedScheduler(store, transport, parallel)
        self.coordinator = coordinator = Coordinator(store, jobs, federated)
        self.cores = Cores(store, jobs)
        self.runner = Runner(store, jobs, engine, MessageSender(transport, store.settings.peer_timeout))
        self.receiver = MessageReceiver(store, jobs, engine, quotas)
        orders = Orders(store, jobs, examiner, sources, self.models)
        self.tasks = tasks = TaskController(store, jobs, federated, self.cores, orders, self.runner, quotas)
        self.membership = membership = Membership(
            store, jobs, federated, examiner, self.cores, tasks, self.models, quotas
        )
        self.user_actions = UserActions(store, jobs, coordinator, membership)
        self.delivery = Delivery(
            store, jobs, self._on_reply, self._on_link, membership.leave_line, self.user_actions.end
        )

        self.pipelines = Pipelines(store)
        self.experiments = Experiments(store, jobs, self.results)
        self.drafts = Drafts(store, jobs, examiner, self.models, self.pipelines)
        self.submission = Submission(
            store, jobs, self.views, peers, examiner, federated, coordinator, membership, self.delivery
        )
        self.reruns = Reruns(store, jobs, examiner, federated, coordinator, membership, tasks)
        self.approvals = Approvals(
            store, jobs, self.grants, self.tables, examiner, membership, self.user_actions
        )
        self.tracker = Tracker(store, jobs, federated, examiner, self.grants, self.results)
        self.audit_reads = readings = AuditReads(store)
        self.traces = Traces(store, jobs, federated, readings, self.tracker.check_shown)
        self.upkeep = Upkeep(store, jobs, coordinator, membership, tasks, self.runner, self.cores)
        self.inbox = Inbox(store, jobs, examiner, membership, readings, self._changes(), self._questions())

        # The calls that run against the order of construction.
        federated.run_here, federated.answer_here = self._run_here, self.inbox.answer
        self.cores.offer = membership.report
        self.runner.finish = tasks.finish

    def _changes(self) -> dict[type[Command], Change]:
        membership, tasks, coordinator = self.membership, self.tasks, self.coordinator
        return {
            commands.Align: membership.align,
            commands.CheckDependence: membership.check_dependence,
            commands.CheckInheritance: tasks.check_inheritance,
            commands.ApplyResources: membership.apply_resources,
            commands.ReturnResources: membership.return_resources,
            commands.Start: membership.start,
            commands.Update: membership.update,
            commands.SetStatus: membership.set_status,
            commands.SaveModel: membership.save_model,
            commands.Stop: membership.stop_tasks,
            commands.Clean: membership.clean,
            commands.CreateTask: tasks.create,
            commands.StartTask: tasks.start,
            commands.CollectTask: tasks.collect,
            commands.UpdateTask: tasks.update,
            commands.SetTaskStatus: tasks.reuse,
            commands.StopTask: tasks.stop,
            commands.CleanTask: tasks.clean,
            commands.ReportTask: coordinator.on_report,
            commands.ReportMemberState: coordinator.on_standing,
            commands.RequestStop: coordinator.on_stop,
        }

    def _questions(self) -> dict[type[Command], Question]:
        return {
            commands.Validate: self.submission.on_validate,
            commands.CheckRerun: self.reruns.on_check,
            commands.RequestRerun: self.reruns.on_request,
            commands.GetMetrics: self.tracker.on_metrics,
            commands.GetSummary: self.tracker.on_summary,
            commands.GetOutputs: self.tracker.on_outputs,
            commands.GetSpans: self.traces.on_spans,
        }

    def _run_here(self, job: Job, command: Command) -> None:
        self._on_reply(job, self.store.party_id, command, self.inbox.run_own(command))

    def _on_reply(self, job: Job, party: str, command: Command, reply: Reply) -> None:
        if is_for_initiator(command):
            self.membership.on_reply(job, command, reply)
        else:
            self.coordinator.on_reply(job, party, command, reply)

    def _on_link(self, job: Job, peer: str, error: LinkError | None) -> None:
        if job.ended_ms is not None:
            self.jobs.announce(job)  # Its reason says who has yet to confirm the ending.
        elif job.initiator != self.store.party_id:
            self.membership.link_changed(job, error.problem if error else None)
        elif error is None:
            self.coordinator.handle(job, events.Reachable(peer))
        else:
            self.coordinator.handle(
                job, events.Unreachable(peer, error.problem, error.remedy if error.hopeless else "")
            )
