"""`fedsched demo`: trains a model across three temporary parties."""

import json
import shlex
import shutil
import tempfile
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from fedsched.cli.base import Command
from fedsched.cli.display import output
from fedsched.cli.display.progress import follow
from fedsched.cli.display.text import aligned
from fedsched.cli.trial.network import DEFAULT_PARTIES
from fedsched.core.errors import FedschedError

if TYPE_CHECKING:
    from fedsched.client import Client

GUEST, HOST, ARBITER = DEFAULT_PARTIES


@click.command(cls=Command, epilog="fedsched demo\nfedsched demo --keep")
@click.option("--keep", is_flag=True, help="Leave the parties running, to look around.")
@click.option(
    "--write",
    "target",
    metavar="DIR",
    type=click.Path(path_type=Path),
    help="Only write its tables and job file into a new folder, for parties of your own.",
)
def demo(keep: bool, target: Path | None) -> None:
    """Watch three parties train a model together.

    A guest has patients' diagnoses and four weak measurements; a host has the other 26, for only some of
    the same patients. They find the common ids privately and train a logistic regression under encryption.
    It all runs on loopback, in a temporary folder.
    """
    from fedsched.cli.trial import homes, servers
    from fedsched.client import Client

    if target is not None:
        if keep:
            raise click.UsageError("Give --keep or --write, not both.")
        _write(target)
        return
    homes.forget_own_party()
    began, up = time.monotonic(), False
    with servers.interruptible():
        folder = Path(tempfile.mkdtemp(prefix="fedsched-demo-"))
        try:
            output.say(f"Starting three parties: guest {GUEST}, host {HOST} and arbiter {ARBITER}.")
            members = homes.make(folder, DEFAULT_PARTIES, cores=None, grants=True)
            servers.start(members)
            up = True
            with Client(members[0].root) as guest, Client(members[1].root) as host:
                found = _train(guest, host)
            found |= {"seconds": round(time.monotonic() - began, 1), "network": str(folder) if keep else None}
            output.result(found, *_described(found))
        finally:
            if keep and up:
                output.say(
                    f"Look around:       fedsched job get last --home {shlex.quote(str(folder / GUEST))}"
                )
                output.say(f"Stop the parties:  fedsched network down {shlex.quote(str(folder))}")
            else:
                try:
                    servers.stop(homes.homes_in(folder))
                finally:
                    shutil.rmtree(folder, ignore_errors=True)


def _write(folder: Path) -> None:
    import pyarrow.csv

    from fedsched.cli.trial import demo_data

    tables = demo_data.split()
    try:
        folder.mkdir(parents=True)
        for role, own in (("guest", tables.guest), ("host", tables.host)):
            for name, table in own.items():
                pyarrow.csv.write_csv(table, folder / f"{role}_{name.removeprefix('demo/')}.csv")
        (folder / "job.json").write_text(json.dumps(demo_data.job(GUEST, HOST, ARBITER), indent=2) + "\n")
    except OSError as error:
        raise FedschedError(f"{folder} cannot be made: {error.strerror}.", "Name a new folder.") from None
    files = sorted(str(file) for file in folder.iterdir())
    output.say(f"Data: {demo_data.CREDIT}.")
    output.result(
        {"files": files},
        "\n".join(files),
        "Upload each role's files at its party as demo/train and demo/held_out, then submit job.json.",
    )


def _train(guest: "Client", host: "Client") -> dict[str, Any]:
    from fedsched.cli.trial import demo_data

    output.say(f"Data: {demo_data.CREDIT}.")
    tables = demo_data.split()
    for role, client, own in (("guest", guest, tables.guest), ("host", host, tables.host)):
        for name, table in own.items():
            stored = client.upload_table(table, name)
            output.say(f"The {role} stores {name}: {stored['rows']} rows, {len(stored['columns'])} columns.")

    job = guest.submit(demo_data.job(GUEST, HOST, ARBITER))
    follow(job, None, keep=True)
    if job.status != "success":
        raise FedschedError(
            f"The demo's job ended as {job.status}: {job.reason}",
            "With --keep the parties stay up, and `fedsched job logs last` shows what their tasks printed.",
        )
    held_out_ids = job.output("align_held_out")["id"].to_pylist()
    return {
        "joint_auc": {metric["name"]: metric["value"] for metric in job.metrics("evaluate")}["test_auc"],
        "guest_auc": demo_data.guest_auc(tables, held_out_ids),
        "train_rows": len(job.output("align")),
        "held_out_rows": len(held_out_ids),
        "job_id": job.job_id,
        "data": demo_data.CREDIT,
    }


def _described(found: output.Record) -> list[str]:
    scores = [
        ["  the guest alone", f"{found['guest_auc']:.3f}"],
        ["  guest and host together", f"{found['joint_auc']:.3f}"],
    ]
    return [
        "\n".join(["", f"AUC on the same {found['held_out_rows']} held-out patients:", *aligned(scores)]),
        f"Trained on {found['train_rows']} common patients, with 2048-bit keys. "
        f"All of it took {found['seconds']:.0f} s.",
    ]
