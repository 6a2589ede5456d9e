"""Checks that a command's sender may send it."""

from pydantic import ValidationError

from fedsched.core.errors import Forbidden, Invalid, NotFound
from fedsched.core.protocol import commands
from fedsched.core.protocol.commands import Command, Sender, SpecCommand
from fedsched.core.protocol.encoding import first_problem
from fedsched.core.spec.graph import check_graph
from fedsched.core.spec.plan import Plan
from fedsched.core.spec.sweep import later_specs
from fedsched.db.models import Job
from fedsched.operation.job_saver import JobSaver
from fedsched.operation.store import Store


def job_for(store: Store, jobs: JobSaver, sender: str, command: Command) -> Job | None:
    """The job, if the sender may send this. None if the command is stale, and must change nothing."""
    me, job = store.party_id, jobs.get(command.job_id)
    # An outsider gets the same answer whether or not the job exists.
    if job is None or not any(sender in parties for parties in job.parties.values()):
        raise NotFound(f"Party {me} has no such job with party {sender}.")
    asks = command.sender is Sender.ANY_MEMBER and command.is_question
    if command.sender is Sender.MEMBER:
        if job.initiator != me:
            raise Forbidden(f"Party {me} is not the job's initiator.")
        if command.party_id != sender:
            raise Forbidden("A member speaks only for itself.")
    else:
        if sender != job.initiator and command.sender is Sender.INITIATOR:
            raise Forbidden("Only the job's initiator may command it.")
        if command.party_id != me:
            raise Forbidden(f"This is party {me}, not {command.party_id}.")
    if command.party_id not in job.parties.get(command.role, ()):
        raise Forbidden(f"Party {command.party_id} does not have the role {command.role} in the job.")
    if job.deleted:
        raise NotFound(f"Party {me} has deleted the job.")
    if command.run > job.run and not asks:
        # Runs are opened in order, so this party has been restored from a backup. Waiting would not help.
        raise NotFound(f"Party {me} knows nothing of this run of the job.", "Submit it as a new job.")
    if command.run != job.run:
        # A task of an earlier run may still be reported on, and the initiator's record should show its end.
        return job if isinstance(command, commands.ReportTask) and command.run < job.run else None
    if command.digest != job.digest:
        raise Invalid(
            f"Parties {sender} and {me} were given different specs for the job.",
            "Do not trust its initiator.",
        )
    return job


def plan_for(store: Store, jobs: JobSaver, sender: str, command: SpecCommand) -> Plan:
    """Nothing else may look at a spec that a partner sent until this has passed it."""
    try:
        # A large spec stays out of the cache, which refused ones could otherwise fill with gigabytes.
        plan = (jobs.parse if len(command.spec) < 2**16 else Plan)(command.spec)
    except ValidationError as error:
        raise Invalid(f"The job's spec is malformed: {first_problem(error)}.") from None
    if plan.digest != command.digest:
        raise Invalid("The job's spec does not have the digest that was given for it.")
    if faults := check_graph(plan.spec):
        raise Invalid(f"The job's spec is faulty: {faults[0]}")
    if not all(step.roles for step in plan.spec.steps.values()):
        raise Invalid("The job's spec has a step without roles.")
    if sender not in plan.members or store.party_id not in plan.spec.parties.get(command.role, ()):
        raise Forbidden("Both the sender and the receiver must take part in the job.")
    list(later_specs(plan.spec))  # Raises for a sweep whose other jobs are faulty.
    return plan
