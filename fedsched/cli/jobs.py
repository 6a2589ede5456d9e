"""`fedsched job` and `fedsched gc`."""

from collections.abc import Iterable
from typing import Any

import click

from fedsched.cli import output, traces
from fedsched.cli.completion import job_ids
from fedsched.cli.fate import convert
from fedsched.cli.frame import Command, Group, connect, duration, source
from fedsched.cli.outcome import F, conclude, watch_options
from fedsched.cli.progress import took
from fedsched.cli.text import aligned, cell, count, printable, size

_STATUSES = ("waiting", "ready", "running", "success", "failed", "canceled", "timeout")
_PATH = click.Path(readable=False)


def _assignments(
    _context: click.Context, _option: click.Parameter, words: tuple[str, ...]
) -> tuple[str, ...]:
    for word in words:
        if word.find("=") < 1:
            hint = " Name a job file with -f." if word.endswith((".yaml", ".yml", ".json")) else ""
            raise click.UsageError(f"{word!r} is not KEY=VALUE.{hint}")
    return words


_job_argument = click.argument("job_id", metavar="JOB", shell_complete=job_ids)
_assignments_argument = click.argument(
    "assignments", metavar="[KEY=VALUE]...", nargs=-1, callback=_assignments
)
_step_option = click.option("--step", metavar="STEP", help="This step only.")
_party_option = click.option("--party", metavar="ID", help="Ask this member for what it has agreed to show.")


def _request_options(command: F) -> F:
    options = [
        click.option(
            "-f", "--file", "job", type=_PATH, help="A job file, YAML or JSON; - is standard input."
        ),
        click.option("-d", "--dsl", type=_PATH, help="FATE's DSL file, version 2."),
        click.option("-c", "--conf", type=_PATH, help="FATE's conf file. A predict conf needs no DSL."),
        click.option(
            "--pipeline", metavar="NAME[@VERSION]", help="A stored job file; by default its newest version."
        ),
        click.option("--name", metavar="NAME", help="In place of the job file's name."),
        click.option("-e", "--experiment", metavar="NAME", help="The group to file the job under."),
        click.option("--priority", type=int, metavar="N", help="Higher goes first."),
        click.option("--reuse", metavar="JOB", help="Pass over the steps that are unchanged since that job."),
        _assignments_argument,
    ]
    for option in reversed(options):
        command = option(command)
    return command


def _request(options: dict[str, Any]) -> dict[str, Any]:
    files = {key: source(options[key]) for key in ("job", "dsl", "conf") if options[key] is not None}
    if set(files) not in ([set()] if options["pipeline"] else [{"job"}, {"dsl", "conf"}, {"conf"}]):
        raise click.UsageError(
            "Give either -f JOB.yaml, or -d DSL.json with -c CONF.json, or --pipeline NAME."
        )
    return options | files


@click.group(cls=Group, epilog="fedsched job submit -f job.yaml --watch\nfedsched job why last")
def job() -> None:
    """Submit jobs, follow them and read their results.

    JOB is a job's id, a unique prefix of it, or `last`.
    """


@job.command(
    epilog="fedsched job submit -f job.yaml --watch rounds=3 train.max_iter=10\n"
    "fedsched job submit -d hetero_lr_dsl.json -c hetero_lr_conf.json --timeout 10m"
)
@_request_options
@click.option("--idempotency-key", metavar="KEY", help="Submitting again with this key makes no second job.")
@watch_options
def submit(watch: bool, timeout: float | None, **options: Any) -> None:
    """Check a job at every party, and queue it.

    KEY=VALUE sets one of the job's params, and STEP.KEY=VALUE a step's parameter. A party that cannot be
    reached leaves the job waiting.
    """
    request = _request(options)
    try:
        submitted = connect().submit(**request)
    except KeyboardInterrupt:
        output.say(
            "The job may have been made. `fedsched job list` shows it, and `fedsched job stop JOB` stops it."
        )
        raise
    conclude(submitted, watch, timeout)


@job.command(epilog="fedsched job validate -f job.yaml rounds=3")
@_request_options
def validate(**options: Any) -> None:
    """Check a job at every party, and create nothing."""
    request = _request(options)
    verdict = connect().validate(**request)
    output.say_notes(verdict.get("notes"))
    output.result(verdict, "The job is valid.")


job.add_command(convert)


@job.command(epilog="fedsched job get last --watch")
@_job_argument
@watch_options
@click.option("--detail", is_flag=True, help="Add the job's spec, and every attempt with its parameters.")
def get(job_id: str, watch: bool, timeout: float | None, detail: bool) -> None:
    """Show a job and its tasks."""
    conclude(connect().job(job_id, detail=detail), watch, timeout, detail=detail)


@job.command("list", epilog="fedsched job list --status failed -m 10")
@click.option("-e", "--experiment", metavar="NAME", help="This experiment's jobs only.")
@click.option("--status", type=click.Choice(_STATUSES), help="Jobs with this status only.")
@click.option("-m", "--max-size", type=click.IntRange(1), metavar="N", help="At most N jobs.  [default: 100]")
@click.option("--partner", metavar="ID", help="Jobs that this party takes part in only.")
@click.option(
    "--since", metavar="TIME", help="Created then or later: 2025-03-01, an RFC 3339 time, or 7d for ago."
)
@click.option("--until", metavar="TIME", help="Created before then.")
@click.option("--cursor", metavar="JOB", help="The next page: give the last job of the one before.")
def list_(**choice: Any) -> None:
    """List jobs, newest first."""
    jobs = connect().jobs(**choice)
    output.listing(
        [found.to_dict() for found in jobs],
        "job_id name experiment initiator status created_at took reason",
        "No jobs match." if any(choice.values()) else "No jobs yet. Start one with `fedsched job submit`.",
        took=took,
    )
    if len(jobs) == (choice["max_size"] or 100):
        output.say(f"For older jobs, add --cursor {jobs[-1].job_id}")


@job.command(epilog="fedsched job compare k3vq m8xw last\nfedsched job compare -e tuning")
@click.argument("jobs", metavar="[JOB]...", nargs=-1, shell_complete=job_ids)
@click.option("-e", "--experiment", metavar="NAME", help="All of this experiment's jobs.")
def compare(jobs: tuple[str, ...], experiment: str | None) -> None:
    """Set jobs' differing parameters and their metrics side by side."""
    if not jobs and experiment is None:
        raise click.UsageError("Name the jobs, or their experiment with -e.")
    found = connect().compare(jobs, experiment=experiment)
    rows = [
        [key.replace("_", " "), *(cell(each[key]) for each in found)]
        for key in ("job_id", "name", "status", "pipeline")
    ]
    for group in ("params", "metrics"):
        keys = dict.fromkeys(key for each in found for key in each[group])
        rows += [[cell(key), *(cell(each[group].get(key)) for each in found)] for key in keys]
    output.result(found, "\n".join(aligned(rows)))


@job.command(epilog="fedsched job schema > job.schema.json")
def schema() -> None:
    """Print a JSON Schema of job files, for an editor's completion."""
    from fedsched.core.job_schema import job_file_schema

    output.print_json(job_file_schema())


@job.command(epilog="fedsched job why last")
@_job_argument
def why(job_id: str) -> None:
    """Say why a job waits or ended, and what to do."""
    answer = connect().job(job_id).why()
    output.result(answer, output.fields(answer, "status reason party_id step remedy"))


job.add_command(traces.profile)


@job.command(epilog="fedsched job stop last")
@_job_argument
def stop(job_id: str) -> None:
    """Stop a job at every party. Any member can."""
    conclude(connect().job(job_id).stop())


@job.command(epilog="fedsched job rerun last --watch\nfedsched job rerun last --from train train.max_iter=30")
@_job_argument
@_assignments_argument
@click.option("--from", "from_step", metavar="STEP", help="Start here.  [default: the step that failed]")
@watch_options
def rerun(
    job_id: str, assignments: tuple[str, ...], from_step: str | None, watch: bool, timeout: float | None
) -> None:
    """Run an ended job again, under the same id.

    Earlier attempts stay readable.
    """
    conclude(connect().job(job_id).rerun(from_step=from_step, assignments=assignments), watch, timeout)


@job.command(epilog="fedsched job approve last")
@_job_argument
@click.option("--digest", metavar="DIGEST", help="Only if the job is still the one that `job get` showed.")
def approve(job_id: str, digest: str | None) -> None:
    """Let a peer's job run at this party.

    `job get` shows what it would read and run. The approval is for just that: a changed rerun asks again.
    """
    conclude(connect().job(job_id).approve(digest))


@job.command(epilog="fedsched job reject last --reason 'Not covered by our agreement'")
@_job_argument
@click.option("--reason", metavar="TEXT", help="What to tell the other parties.")
def reject(job_id: str, reason: str | None) -> None:
    """Refuse a peer's job that waits for approval."""
    conclude(connect().job(job_id).reject(reason))


@job.command(epilog="fedsched job delete last")
@_job_argument
def delete(job_id: str) -> None:
    """Delete an ended job's records and files here."""
    gone = connect().job(job_id).delete()
    counts = ", ".join(count(gone[f"{noun}s"], noun) for noun in ("task", "metric", "file"))
    output.result(
        gone, f"Deleted job {gone['job_id']} at party {gone['party_id']}: {counts}, {size(gone['bytes'])}."
    )


@job.command(epilog="fedsched job logs last --step train --follow\nfedsched job logs last --all-attempts")
@_job_argument
@_step_option
@click.option("--attempt", type=click.IntRange(0), metavar="N", help="From 0.  [default: the latest]")
@click.option("--all-attempts", is_flag=True, help="Every attempt of each task.")
@click.option("-f", "--follow", is_flag=True, help="Keep printing until the job ends.")
def logs(job_id: str, step: str | None, attempt: int | None, all_attempts: bool, follow: bool) -> None:
    """Print what this party's tasks printed.

    Logs never leave a party, so a partner's are read there.
    """
    if all_attempts and attempt is not None:
        raise click.UsageError("Give --attempt or --all-attempts, not both.")
    found = connect().job(job_id)
    if output.wants_json():
        if follow:
            found.wait()
        output.print_json(found.logs(step, attempt=attempt, all_attempts=all_attempts))
    else:
        read = found.follow_logs if follow else found.logs
        _print_logs(read(step, attempt=attempt, all_attempts=all_attempts), with_status=not follow)


def _print_logs(pieces: Iterable[output.Record], *, with_status: bool) -> None:
    heading, line_open = None, False
    for piece in pieces:
        task = f"{piece['step']} at {piece['role']} {piece['party_id']}, attempt {piece['version']}"
        if task != heading:
            heading, status = task, f": {piece['status']}" if with_status else ""
            click.secho("\n" * line_open + printable(f"==> {task}{status} <=="), bold=True)
            line_open = False
        if piece["text"]:
            click.echo(printable(piece["text"], lines=True), nl=False)
            line_open = not piece["text"].endswith("\n")
    if line_open:
        click.echo()
    if heading is None:
        output.say("No task has a log at this party.")


@job.command(epilog="fedsched job metrics last --step score\nfedsched job metrics last --party 10000")
@_job_argument
@_step_option
@_party_option
def metrics(job_id: str, step: str | None, party: str | None) -> None:
    """List the numbers that a job's tasks reported."""
    found = connect().job(job_id).metrics(step, party=party)
    output.listing(found, "step role party_id name iteration value", "No metrics were reported.")


@job.command(epilog="fedsched job summary last --step align")
@_job_argument
@_step_option
@_party_option
def summary(job_id: str, step: str | None, party: str | None) -> None:
    """Show each task's summary and the size of its outputs."""
    found = connect().job(job_id).summaries(step, party=party)
    output.result(found, "\n\n".join(map(_summarised, found)) or "No task has a summary.")


def _summarised(task: output.Record) -> str:
    lines = [printable(f"{task['step']} at {task['role']} {task['party_id']}")]
    lines += [f"  {cell(key)}: {cell(value)}" for key, value in (task["summary"] or {}).items()]
    for name, table in (task["outputs"] or {}).items():
        width = table["columns"] if isinstance(table["columns"], int) else len(table["columns"])
        lines.append(f"  output {cell(name)}: {count(table['rows'], 'row')}, {count(width, 'column')}")
    return "\n".join(lines)


@job.command("output", epilog="fedsched job output last align common.csv")
@_job_argument
@click.argument("step")
@click.argument("file", type=_PATH)
@click.option("--name", metavar="NAME", help="Which output.  [default: the step's first]")
@click.option("--role", metavar="ROLE", help="Which role's, if this party plays several.")
@output.raw_option
def output_(job_id: str, step: str, file: str, name: str | None, role: str | None, raw: bool) -> None:
    """Write a step's output as .csv or .parquet; `-` prints CSV.

    Only this party's own outputs can be read.
    """
    output.save(
        file, lambda to: connect().job(job_id).download_output(step, to, name=name, role=role, raw=raw)
    )


@click.command(cls=Command, epilog="fedsched gc --older-than 30d --dry-run")
@click.option("--dry-run", is_flag=True, help="List what would go, and delete nothing.")
@click.option(
    "--older-than", metavar="DURATION", callback=duration, help="In place of the party's retention."
)
def gc(dry_run: bool, older_than: str | None) -> None:
    """Delete jobs that ended long ago.

    What a model or a live job needs is kept.
    """
    jobs = connect().gc(older_than=older_than, dry_run=dry_run)
    output.listing(
        jobs, "job_id name ended_at size", "Nothing to delete.", size=lambda job: size(job["bytes"])
    )
    if jobs:
        freed = size(sum(job["bytes"] for job in jobs))
        output.say(f"{'Would delete' if dry_run else 'Deleted'} {count(len(jobs), 'job')}, {freed}.")
