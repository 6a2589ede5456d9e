"""Who may send which command about a job."""

from fedsched.core.errors import Forbidden, Invalid, NotFound
from fedsched.core.protocol import commands
from fedsched.core.protocol.commands import Command
from fedsched.db.models import Job
from fedsched.operation.job_saver import JobSaver
from fedsched.operation.store import Store


def is_for_initiator(command: Command) -> bool:
    return command.route.startswith("/initiator")


def job_for(store: Store, jobs: JobSaver, sender: str, command: Command) -> Job | None:
    """The job, if the sender may send this. None if the command is stale, and must change nothing."""
    me, job = store.party_id, jobs.get(command.job_id)
    # An outsider gets the same answer whether or not the job exists.
    if job is None or not any(sender in parties for parties in job.parties.values()):
        raise NotFound(f"Party {me} has no such job with party {sender}.")
    asks = command.route.startswith("/tracker")
    if is_for_initiator(command):
        if job.initiator != me:
            raise Forbidden(f"Party {me} is not the job's initiator.")
        if command.party_id != sender:
            raise Forbidden("A member speaks only for itself.")
    else:
        if sender != job.initiator and not asks and not isinstance(command, commands.Message):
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
