"""`fedsched pipeline` and `fedsched experiment`: store job files, and list groups of jobs."""

import json

import click

from fedsched.cli.base import PATH, Group, connect, source
from fedsched.cli.display import output
from fedsched.cli.display.text import count

_reference_argument = click.argument("reference", metavar="NAME[@VERSION]")


@click.group(
    cls=Group, epilog="fedsched pipeline upload credit.yaml\nfedsched job submit --pipeline credit rounds=3"
)
def pipeline() -> None:
    """Keep job files under a name, in versions that never change."""


@pipeline.command(epilog="fedsched pipeline upload credit.yaml --name credit --version 2024-q1")
@click.argument("file", type=PATH)
@click.option("--name", metavar="NAME", help="[default: the job's name, or else the file's]")
@click.option("--version", metavar="VERSION", help="[default: the next number]")
def upload(file: str, name: str | None, version: str | None) -> None:
    """Store a job file as a new version of a pipeline.

    Its `params` are the pipeline's parameters, each of the type that its default or `param_types` gives.
    """
    stored = connect().upload_pipeline(source(file), name=name, version=version)
    output.result(stored, f"Stored pipeline {stored['name']}@{stored['version']}.")


@pipeline.command("list", epilog="fedsched pipeline list")
def list_() -> None:
    """List every version of every pipeline."""
    output.listing(
        connect().pipelines(),
        "name version params created_at created_by",
        "No pipelines yet. Store one with `fedsched pipeline upload`.",
        params=lambda found: [param["name"] for param in found["params"]],
    )


@pipeline.command(epilog="fedsched pipeline show credit@2")
@_reference_argument
def show(reference: str) -> None:
    """Show a pipeline's parameters and its file; by default the newest version's."""
    found = connect().pipeline(reference)
    params = output.columns(
        found["params"],
        "parameter type default",
        parameter=lambda each: each["name"],
        default=lambda each: json.dumps(each["default"]),
    )
    output.result(
        found,
        output.fields(found, "name version versions created_at created_by"),
        params,
        found["source"].strip(),
    )


@pipeline.command(epilog="fedsched pipeline delete credit@1")
@_reference_argument
def delete(reference: str) -> None:
    """Delete one version of a pipeline, or all. Jobs made from it stay."""
    gone = connect().delete_pipeline(reference)
    output.result(gone, f"Deleted {count(len(gone), 'version')} of pipeline {gone[0]['name']}.")


@click.group(cls=Group, epilog="fedsched experiment list\nfedsched job compare -e tuning")
def experiment() -> None:
    """See the groups that jobs are filed under. `job submit -e NAME` makes one."""


@experiment.command("list", epilog="fedsched experiment list")
def list_experiments() -> None:
    """List the experiments, the one with the newest job first."""
    output.listing(connect().experiments(), "name jobs first_job_at last_job_at", "No experiments yet.")
