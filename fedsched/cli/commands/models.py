"""`fedsched model`: predicts with, exports and imports trained models."""

from typing import Any

import click

from fedsched.cli.base import PATH, Group, connect, source, terms_options
from fedsched.cli.commands.jobs import assignments_argument
from fedsched.cli.display import output
from fedsched.cli.display.job_result import absences, conclude, watch_options

_FIELDS = "model_id model_version job_id name tags parties steps created_at"
_model_argument = click.argument("reference", metavar="JOB")


@click.group(cls=Group, epilog="fedsched model predict last --table demo/new --scores scores.csv")
def model() -> None:
    """Use and move the models that jobs have trained.

    Each party holds its own share of a model. JOB is the job that trained it, or the model's version or tag.
    """


@model.command("list", epilog="fedsched model list")
def list_() -> None:
    """List the models of which this party holds a share."""
    output.listing(
        connect().models(),
        "model_version name tags parties steps created_at",
        "No models yet. A job that fits a step saves one when it succeeds.",
    )


@model.command(epilog="fedsched model show last")
@_model_argument
def show(reference: str) -> None:
    """Show a model's id, version, parties, fitted steps and files."""
    found = connect().model(reference)
    files = [
        {"file": name, "size": None, "sha256": None, **(known or {})}
        for name, known in found["files"].items()
    ]
    output.result(
        found,
        output.fields(found, _FIELDS),
        *absences(found),
        *([output.columns(files, "file size sha256")] if files else []),
    )


@model.command(
    epilog="fedsched model predict last --table demo/new --table 10000=demo/q3 --scores scores.csv"
)
@_model_argument
@assignments_argument
@click.option("--step", metavar="STEP", help="The fitted step that predicts.  [default: the last]")
@click.option(
    "--table",
    "tables",
    metavar="[PARTY=]NAMESPACE/NAME",
    multiple=True,
    help="A table to score; repeatable. A party left out uses its training table's name.",
)
@click.option("--scores", type=PATH, help="Wait, then write the scores as .csv or .parquet; - prints CSV.")
@terms_options
@output.raw_option
@watch_options
def predict(
    reference: str,
    tables: tuple[str, ...],
    scores: str | None,
    raw: bool,
    watch: bool,
    timeout: float | None,
    **options: Any,
) -> None:
    """Score new rows, together with the model's other parties.

    The tables need no label. Every input id gets a row, with no score where a partner lacks the id. A partner
    whose columns go into the scores must allow `rows`. KEY=VALUE sets a parameter, as in `job submit`.

    A model that this party holds whole, such as homo_lr's, predicts here alone, unless --table names another party.
    """
    from fedsched.client.files import table_format

    if scores is None:
        conclude(connect().predict(reference, tables, **options), watch, timeout)
        return
    output.check_target(scores)
    table_format(scores)  # Refused now, and not after the wait.
    job = connect().predict(reference, tables, **options)
    conclude(job, True, timeout, quiet=scores == "-")
    if scores == "-":
        output.save(scores, lambda target: job.download_scores(target, raw=raw))
    else:
        job.download_scores(scores, raw=raw)
        output.say(f"Wrote {scores}.")
    output.say("{scored} of {rows} scored.".format(**job.count_scores()))


@model.command(epilog="fedsched model tag last champion\nfedsched model predict champion --table demo/new")
@_model_argument
@click.argument("name")
def tag(reference: str, name: str) -> None:
    """Give a model a name, which then stands for it wherever JOB does.

    The name keeps to this version, at this party, until you tag another model with it. The audit record has its
    history.
    """
    found = connect().tag_model(reference, name)
    output.result(found, f"{name} now stands for model {found['model_version']}.")


@model.command(epilog="fedsched model untag champion")
@click.argument("name")
def untag(name: str) -> None:
    """Remove a model's tag. The model stays."""
    found = connect().untag_model(name)
    output.result(found, f"{name} no longer stands for model {found['model_version']}.")


@model.command(epilog="fedsched model export last credit.zip")
@_model_argument
@click.argument("file", type=PATH)
def export(reference: str, file: str) -> None:
    """Write this party's share of a model as a zip archive."""
    output.save(file, lambda target: connect().export_model(reference, target))


@model.command("import", epilog="fedsched model import credit.zip")
@click.argument("file", type=PATH)
def import_(file: str) -> None:
    """Store a share that `model export` wrote."""
    found = connect().import_model(source(file))
    output.result(found, output.fields(found, _FIELDS))


@model.command(epilog="fedsched model delete last")
@_model_argument
def delete(reference: str) -> None:
    """Delete this party's share of a model. One that has a tag is deleted only by that tag."""
    client = connect()
    found = client.model(reference)
    client.delete_model(reference if reference in found["tags"] else found["model_version"])
    output.result(
        {**found, "deleted": True}, f"Deleted this party's share of model {found['model_version']}."
    )
