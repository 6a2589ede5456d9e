"""`fedsched schedule`: has jobs start by the clock, or when a table is uploaded."""

from typing import Any

import click

from fedsched.cli.base import Group, connect, terms_options
from fedsched.cli.commands.jobs import assignments_argument
from fedsched.cli.display import output
from fedsched.cli.display.job_result import conclude, watch_options
from fedsched.cli.display.text import moment

_MONTHLY = "fedsched schedule add monthly --cron '0 6 1 * *' --pipeline credit 'table=loans/{time:%Y-%m}'"
_FIELDS = (
    "name cron timezone on_upload pipeline model tables step params assignments allow min_rows user "
    "pause_reason next_at last_job last_job_status"
)
_name_argument = click.argument("name")


@click.group(cls=Group, epilog=f"{_MONTHLY}\nfedsched schedule list")
def schedule() -> None:
    """Have jobs start by the clock, or when a table is uploaded."""


@schedule.command(epilog=f"{_MONTHLY}\nfedsched schedule add score --on-upload 'new/*' --model champion")
@_name_argument
@assignments_argument
@click.option("--cron", metavar="EXPR", help="Minute, hour, day, month and weekday; or such as @daily.")
@click.option("--timezone", metavar="ZONE", default="UTC", help="Such as Europe/Berlin.  [default: UTC]")
@click.option("--on-upload", metavar="TABLE_GLOB", help="Fire when a matching table is uploaded here.")
@click.option("--pipeline", metavar="NAME[@VERSION]", help="By default its newest version at each firing.")
@click.option("--model", metavar="TAG", help="Predict with the model that has this tag at each firing.")
@click.option(
    "--table",
    "tables",
    metavar="[PARTY=]NAMESPACE/NAME",
    multiple=True,
    help="For --model: a table to score; repeatable.  [default here: the uploaded one]",
)
@click.option("--step", metavar="STEP", help="For --model: the fitted step that predicts.")
@terms_options
def add(name: str, **options: Any) -> None:
    """Add a schedule of a pipeline, or of a model's prediction.

    Its jobs are yours, and are filed under an experiment of its name. In KEY=VALUE and --table, {time:%Y-%m} is
    the time that the run is for, and {table} the table that was uploaded.
    """
    for one, other in (("cron", "on_upload"), ("pipeline", "model")):
        if (options[one] is None) == (options[other] is None):
            raise click.UsageError(f"Give either --{one} or --{other.replace('_', '-')}.")
    made = connect().add_schedule(name, **options)
    output.result(made, f"Added schedule {name}. {_next(made)}")


def _next(found: output.Record) -> str:
    if found["next_at"] is None:
        return f"It fires on each upload of {found['on_upload']}."
    return f"It next fires at {moment(found['next_at'])}."


def _when(found: output.Record) -> str:
    return f"{found['cron']} ({found['timezone']})" if found["cron"] else f"upload of {found['on_upload']}"


@schedule.command("list", epilog="fedsched schedule list")
def list_() -> None:
    """List the schedules, and say why one is paused, or its last firing was skipped or refused."""
    found = connect().schedules()
    output.listing(
        found,
        "name when runs paused next_at last_firing last_job status",
        "No schedules. Make one with `fedsched schedule add`.",
        when=_when,
        runs=lambda each: each["pipeline"] or f"model {each['model']}",
        last_firing=lambda each: each["last_firing"] and each["last_firing"]["outcome"],
        status=lambda each: each["last_job_status"],
    )
    for each in () if output.wants_json() else found:
        if each["paused"]:
            output.say(f"{each['name']} is paused: {each['pause_reason']}")
        if (last := each["last_firing"]) and last["reason"]:
            output.say(f"{each['name']}, {last['outcome']} for {moment(last['due_at'])}: {last['reason']}")


@schedule.command(epilog="fedsched schedule show monthly")
@_name_argument
def show(name: str) -> None:
    """Show a schedule and its last hundred firings."""
    found = connect().schedule(name)
    firings = output.columns(found["firings"], "due_at table outcome job_id reason")
    output.result(found, output.fields(found, _FIELDS), firings)


@schedule.command(epilog="fedsched schedule pause monthly")
@_name_argument
def pause(name: str) -> None:
    """Stop a schedule from firing. A live job of it goes on."""
    output.result(connect().pause_schedule(name), f"Schedule {name} is paused.")


@schedule.command(epilog="fedsched schedule resume monthly")
@_name_argument
def resume(name: str) -> None:
    """Let a schedule fire from now on. If its user's token was revoked, it becomes yours."""
    found = connect().resume_schedule(name)
    output.result(found, f"Schedule {name} runs as {found['user']}. {_next(found)}")


@schedule.command(epilog="fedsched schedule remove monthly")
@_name_argument
def remove(name: str) -> None:
    """Remove a schedule. Its jobs stay."""
    output.result({**connect().remove_schedule(name), "removed": True}, f"Removed schedule {name}.")


@schedule.command(epilog="fedsched schedule run monthly --at 2025-03-01 --watch")
@_name_argument
@click.option("--at", metavar="TIME", help="The time that it is for, in the schedule's zone.  [default: now]")
@click.option("--table", metavar="NAMESPACE/NAME", help="Its {table}.  [default: the newest that matches]")
@watch_options
def run(name: str, at: str | None, table: str | None, watch: bool, timeout: float | None) -> None:
    """Fire a schedule once more, paused or not, such as for a firing that was missed.

    Like any firing, it is skipped while the schedule's last job is live.
    """
    conclude(connect().run_schedule(name, at=at, table=table), watch, timeout)
