"""`fedsched completion`, and completing the ids of jobs."""

import click
from click.shell_completion import CompletionItem, get_completion_class

from fedsched.cli.base import Command
from fedsched.cli.display.text import printable
from fedsched.core.errors import FedschedError


@click.command(
    cls=Command,
    epilog="fedsched completion bash > ~/.local/share/bash-completion/completions/fedsched\n"
    "fedsched completion fish > ~/.config/fish/completions/fedsched.fish",
)
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print the script that lets a shell complete commands, options and job ids."""
    kind = get_completion_class(shell)
    assert kind is not None
    click.echo(kind(context.find_root().command, {}, "fedsched", "_FEDSCHED_COMPLETE").source())


def job_ids(context: click.Context, _parameter: click.Parameter, start: str) -> list[CompletionItem]:
    from fedsched.client import Client

    home, server, token = (context.meta.get(f"fedsched.{option}") for option in ("home", "server", "token"))
    try:
        with Client(home, server=server, token=token) as client:
            jobs = {job.job_id: printable(f"{job.name}: {job.status}") for job in client.jobs()}
    except FedschedError:
        return []
    return [
        CompletionItem(word, help=said)
        for word, said in {"last": "the newest job", **jobs}.items()
        if word.startswith(start)
    ]


job_argument = click.argument("job_id", metavar="JOB", shell_complete=job_ids)
