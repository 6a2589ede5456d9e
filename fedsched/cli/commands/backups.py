"""`fedsched backup`, `restore` and `check`: write a party to one file, make it again from that, and verify it."""

import os
import shlex
import sys
from pathlib import Path
from typing import TextIO

import click

from fedsched.cli.base import Command, given, home
from fedsched.cli.display import output

_file = click.argument("file", type=click.Path(readable=False, path_type=Path))
_passphrase_file = click.option(
    "--passphrase-file",
    type=click.File(encoding="utf-8-sig", errors="surrogateescape"),
    metavar="FILE",
    help="Its first line is the backup's passphrase.  [default: $FEDSCHED_BACKUP_PASSPHRASE, or none]",
)


def _passphrase(file: TextIO | None) -> str | None:
    passphrase = file.readline().rstrip("\r\n") if file else os.environ.get("FEDSCHED_BACKUP_PASSPHRASE")
    if passphrase == "":
        raise click.UsageError("The passphrase is empty.")
    return passphrase


def _refuse_server() -> None:
    from fedsched.client.party import named_server

    if named_server(given("home"), given("server")):
        raise click.UsageError("This works on a party's folder, not its server. Run it there, with --home.")


@click.command(
    cls=Command,
    epilog="fedsched backup /var/backups/bank-a.zip\nfedsched backup b.zip --passphrase-file secret",
)
@_file
@_passphrase_file
def backup(file: Path, passphrase_file: TextIO | None) -> None:
    """Write the whole party into one file.

    Run it on the party's machine; the server may be running. FILE holds the party's key, token and data,
    unencrypted unless you give a passphrase. An earlier backup of that name is replaced once this one is whole,
    unless it holds something that the party has lost since.
    """
    from fedsched import server

    _refuse_server()
    if str(file) == "-":
        raise click.UsageError("A backup cannot go to standard output. Name a file.")
    made = server.back_up(home(), file.absolute(), _passphrase(passphrase_file))
    output.result(
        made,
        f"Backed up party {made['party_id']} as of {made['created_at']}: {made['file']}, {made['bytes']:,} bytes.",
    )
    output.say_notes(
        f"The file of {made['known_as'][path]} is {flaw}, and so it is in the backup: {path}"
        for flaw in ("missing", "damaged")
        for path in made[flaw]
    )


@click.command(
    cls=Command,
    epilog="fedsched restore bank-a.zip --home /srv/fedsched\n"
    "fedsched restore bank-a.zip --home /srv/fedsched --database mysql://fedsched:PASSWORD@db/fedsched",
)
@_file
@click.option(
    "--database", metavar="URL", help="An empty MySQL or MariaDB database.  [default: SQLite in the home]"
)
@_passphrase_file
def restore(file: Path, database: str | None, passphrase_file: TextIO | None) -> None:
    """Make a party anew from a backup, in an empty home.

    Jobs that had not ended at the time of the backup fail, and no command of that time is sent. Stop the
    old party for good before you serve the new one.
    """
    from fedsched import server

    _refuse_server()
    made = server.restore(home(), file, database, _passphrase(passphrase_file))
    output.result(
        made,
        f"Restored party {made['party_id']} as of {made['created_at']} into {made['home']}.",
        f"Database:                 {made['database']}\n"
        f"Unfinished jobs ended:    {len(made['ended_jobs'])}\n"
        f"Unsent commands dropped:  {made['dropped_commands']}",
    )
    output.say_notes(f"The backup lacks the files of {what}, so it is gone." for what in made["lost"])
    output.say_notes(f"The file of {what} was damaged when the backup was made." for what in made["damaged"])
    output.say_notes(
        f"Schedule {name} is paused until `schedule resume`." for name in made["paused_schedules"]
    )
    option = f"--home {shlex.quote(made['home'])}"
    output.say("Review peers, grants and tokens: any that were revoked after the backup are valid again.")
    output.say(f"Make sure that the old server is stopped, then run `fedsched serve {option}`.")


@click.command(cls=Command, epilog="fedsched check --home /var/lib/fedsched")
def check() -> None:
    """Verify the party's database and every stored file.

    Run it on the party's machine; the server may be running. It reads every table, output, model and
    checkpoint, and changes nothing. The exit status is 1 if anything is damaged or missing.
    """
    from fedsched import server

    _refuse_server()
    found = server.check(home())
    problems = found["problems"]
    verdict = f"{len(problems)} damaged or missing" if problems else "all is whole"
    output.result(
        found,
        f"Checked party {found['party_id']} and its {found['files']:,} stored files: {verdict}.",
        *(f"{each['what']} is {each['problem']}: {each['file']}" for each in problems),
    )
    if count := found["without_digest"]:
        output.say_notes(
            [f"{count:,} files are from a release that kept no digests. Only a cut shows in those."]
        )
    if problems:
        output.say("Put the files back from a backup, or upload, rerun or import what they held.")
        sys.exit(1)
