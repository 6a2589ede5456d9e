"""`fedsched flow` and `fedsched job convert`: serve FATE's clients, and convert its job files."""

import click

from fedsched.cli.base import PATH, Command, Group, connect, source
from fedsched.cli.display import output


@click.group(cls=Group, epilog="fedsched flow enable\nfedsched flow disable")
def flow() -> None:
    """Serve FATE's own clients: the `flow` command and the `pipeline` SDK."""


@flow.command(epilog="fedsched flow enable")
def enable() -> None:
    """Serve FATE's clients from now on, and print what their `init` needs.

    The key has the role submitter. Run again, this prints the same key; for a new one, disable first.
    """
    made = connect().enable_flow()
    options = " ".join(
        f"--{key.replace('_', '-')} {made[key]}" for key in ("ip", "port", "app_key", "secret_key")
    )
    output.result(made, f"flow init {options}\npipeline init {options}")
    output.say("FATE's clients speak only plain HTTP. Keep them on this machine or a network that you trust.")


@flow.command(epilog="fedsched flow disable")
def disable() -> None:
    """Stop serving FATE's clients at once, and forget their key. Their jobs go on."""
    connect().disable_flow()
    output.result({"enabled": False}, "FATE's clients are not served, and their key is void.")


@flow.command(epilog="fedsched flow status")
def status() -> None:
    """Say whether FATE's clients are served."""
    found = connect().flow_status()
    off = "FATE's clients are not served. `fedsched flow enable` changes that."
    output.result(found, output.fields(found) if found["enabled"] else off)


@click.command(
    cls=Command, epilog="fedsched job convert -d hetero_lr_dsl.json -c hetero_lr_conf.json > job.yaml"
)
@click.option("-d", "--dsl", type=PATH, required=True, help="FATE's DSL file, version 2.")
@click.option("-c", "--conf", type=PATH, required=True, help="FATE's conf file.")
def convert(dsl: str, conf: str) -> None:
    """Print the job file that does what FATE's DSL and conf do.

    It needs no server. A parameter is left out where the component's default is the same.
    """
    from fedsched.client.files import name_of, read_text
    from fedsched.fate.convert import as_yaml, job_file
    from fedsched.worker.catalog.discovery import built_in

    files = source(dsl), source(conf)
    components = {name: found.describe("") for name, found in built_in().components.items()}
    job, notes = job_file(read_text(files[0]), read_text(files[1]), components, *map(name_of, files))
    output.say_notes(notes)
    output.result(job, as_yaml(job).rstrip())
