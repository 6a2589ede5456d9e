"""`flow job`: submitting, stopping and rerunning, and a job's files and logs."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain
from typing import Any

from flask import Response, g
from pydantic import AliasChoices, Field

from fedsched.api.flow.archives import archive
from fedsched.api.flow.auth import Request, Word, asked, reply
from fedsched.api.flow.records import files_of, model_info, submitted
from fedsched.api.node import services
from fedsched.api.user_auth import user
from fedsched.api.v1.jobs import SETTLE_S
from fedsched.core.errors import Conflict, FedschedError, Invalid
from fedsched.core.status import Status
from fedsched.db.models import Task
from fedsched.operation import flow
from fedsched.operation.access import audit
from fedsched.scheduler.initiator.drafts import JobSource
from fedsched.scheduler.initiator.validation import ANSWER_WAIT_S

# The `flow` command adds these to the conf that it sends.
_CLIENTS_OWN = ("conf_path", "dsl_path", "local")


class NewJob(Request):
    """The DSL and conf of a job to submit."""

    dsl: dict[str, Any] = Field(default={}, validation_alias=AliasChoices("job_dsl", "dsl"))
    conf: dict[str, Any] = Field(validation_alias=AliasChoices("job_runtime_conf", "runtime_conf"))


class OneJob(Request):
    """Names a job."""

    job_id: Word


class Rerun(OneJob):
    """A job to run again, and from which step."""

    force: bool = False
    component_name: Word | list[Word] = Field(default=[])


def submit() -> Response:
    wanted = asked(NewJob)
    conf = {key: value for key, value in wanted.conf.items() if key not in _CLIENTS_OWN}
    draft = services().drafts.draft(JobSource(dsl=wanted.dsl or None, conf=conf))
    dsl, model = wanted.dsl, None
    if draft.spec.model is not None:
        # As in FATE, the deployed DSL counts and the one sent does not.
        model = conf["job_parameters"]["common"]
        _, deployment = services().models.find_deployed(str(model["model_version"]), None)
        dsl = deployment.dsl if deployment else {}
    job_id, notes = services().submission.submit(draft, user())
    if dsl:
        flow.keep_files(services().store, job_id, dsl, conf)
    model = model or model_info(draft.spec, job_id)
    return submitted(job_id, model["model_id"], str(model["model_version"]), notes)


def stop() -> Response:
    job_id, notes = services().user_actions.stop(asked(OneJob).job_id, user())
    services().views.wait(job_id, lambda job: not services().jobs.live_tasks(job), SETTLE_S)
    return reply(None, " ".join(notes) or "stop job success")


def rerun() -> Response:
    """As in FATE, a step that has succeeded runs again only with `force`."""
    wanted = asked(Rerun)
    named = [wanted.component_name] if isinstance(wanted.component_name, str) else wanted.component_name
    steps = [name for name in named if name != "pipeline"]  # FATE's word for the whole job.
    with services().store.db.read():
        job = services().jobs.find(wanted.job_id)
        for step in steps:
            services().results.steps(job, step)
    if wanted.force and len(steps) > 1:
        raise Invalid("A forced rerun starts from one step.", "Name one, or none to run every step again.")
    from_step = steps[0] if wanted.force and steps else None
    try:
        before, _ = services().reruns.rerun(
            job.job_id, from_step, {}, [], afresh=wanted.force and not steps, user=user()
        )
    except FedschedError as error:
        if isinstance(error, Conflict) and error.code == "unchanged":
            return reply(None, f"{error.message} Add --force to run it again all the same.")
        raise
    services().views.wait(before.job_id, lambda job: job.run > before.run, ANSWER_WAIT_S)
    return reply(None, "rerun job success")


def config() -> Response:
    """The client saves each key as a file. `job` is what really ran, wherever it came from."""
    wanted = asked(OneJob)
    with services().store.db.read():
        job = services().jobs.find(wanted.job_id)
        spec = services().jobs.plan(job).spec
        dsl, conf = files_of(job.job_id)
        trained = services().models.get(spec.model.version) if spec.model else None
        training = flow.files(services().store, trained.job_id) if trained else None
    return reply(
        {
            "job_id": job.job_id,
            "dsl": dsl,
            "runtime_conf": conf,
            "train_runtime_conf": training.conf if training else {},
            "model_info": model_info(spec, job.job_id),
            "job": spec.model_dump(mode="json", exclude_defaults=True),
        }
    )


def logs() -> Response:
    """In FATE's layout: a log for each step, and for each role one of everything and one of what failed."""
    g.sends_file = True
    wanted, store = asked(OneJob), services().store
    with store.db.read():
        job = services().jobs.find(wanted.job_id)
        steps = services().jobs.plan(job).spec.steps
        tasks = services().results.own_tasks(job, None, every=True)
        why = services().views.why(job.job_id)
    audit.record(store, "log.read", job.job_id)

    def printed(task: Task, label: str = "") -> Iterator[bytes]:
        with suppress(FileNotFoundError), store.data.log(task.key).open("rb") as log:
            yield from (label.encode() + line for line in log)

    def together(chosen: list[Task]) -> Iterator[bytes]:
        for task in chosen:
            yield from printed(task, f"[{task.step}] [{steps[task.step].uses}_{task.role}] ")

    verdict = [f"{why.status}: {why.reason} {why.remedy}\n".encode()]
    members: dict[str, Iterable[bytes]] = {"fate_flow_schedule.log": verdict}
    for role in (role for role, parties in job.parties.items() if store.party_id in parties):
        folder, own = f"{role}/{store.party_id}", [task for task in tasks if task.role == role]
        members[f"{folder}/INFO.log"] = together(own)
        failed = together([task for task in own if task.status in (Status.FAILED, Status.TIMEOUT)])
        members[f"{folder}/ERROR.log"] = chain(
            failed, verdict if why.status in (Status.FAILED, Status.TIMEOUT) else []
        )
        for task in own:
            name = f"{folder}/{task.step}/INFO.log"
            members[name] = chain(members.get(name, ()), printed(task))
    return archive(members)
