"""The `fedsched` command. Its modules import the server, rich and the like only inside the commands."""

import io
import signal
import sys

import click

from fedsched.cli.base import Group
from fedsched.cli.commands import (
    audit,
    backups,
    completion,
    components,
    fate,
    grants,
    groups,
    jobs,
    keys,
    models,
    party,
    peers,
    pipelines,
    schedules,
    sweeps,
    tables,
    tokens,
    traces,
    ui,
    webhooks,
)
from fedsched.cli.trial import demo, network
from fedsched.core.versions import RELEASE


@click.group(
    cls=Group,
    commands=[
        audit.audit,
        backups.backup,
        backups.check,
        backups.restore,
        completion.completion,
        components.component,
        demo.demo,
        fate.flow,
        grants.grant,
        groups.group,
        jobs.job,
        jobs.gc,
        keys.key,
        models.model,
        network.network,
        party.init,
        party.serve,
        party.status,
        peers.peer,
        pipelines.experiment,
        pipelines.pipeline,
        schedules.schedule,
        sweeps.sweep,
        tables.table,
        webhooks.webhook,
        tokens.token,
        traces.trace,
        ui.ui,
    ],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="fedsched demo\nfedsched network up net\nfedsched --home net/9999 job submit -f job.yaml --watch",
)
@click.version_option(RELEASE, prog_name="fedsched")
def fedsched() -> None:
    """Run jobs together with other parties, each on its own data.

    Exit status: 0 done; 1 refused, or the watched job did not succeed; 2 wrong usage; 75 this party's
    server can't be reached; 124 --timeout ran out.
    """


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_DFL:  # Not under nohup.
            # Leaving by an exception removes the files that are half written.
            signal.signal(number, lambda received, _: sys.exit(128 + received))
    fedsched(prog_name="fedsched")
