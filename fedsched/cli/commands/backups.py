"""`fedsched backup` and `fedsched restore`: write a party to one file, and make it again from that."""

import shlex
from pathlib import Path

import click

from fedsched.cli.base import Command, given, home
from fedsched.cli.display import output

_file = click.argument("file", type=click.Path(readable=False, path_type=Path))


def _refuse_server() -> None:
    from fedsched.client.party import named_server

    if named_server(given("home"), given("server")):
        raise click.UsageError("This works on a party's folder, not its server. Run it there, with --home.")


@click.command(cls=Command, epilog="fedsched backup /var/backups/bank-a.zip")
@_file
def backup(file: Path) -> None:
    """Write the whole party into one file.

    Run it on the party's machine; the server may be running. FILE holds the party's key, token and data
    unencrypted, and only you can read it. An earlier backup of that name is replaced once this one is whole.
    """
    from fedsched import server

    _refuse_server()
    if str(file) == "-":
        raise click.UsageError("A backup cannot go to standard output. Name a file.")
    made = server.back_up(home(), file.absolute())
    output.result(
        made,
        f"Backed up party {made['party_id']} as of {made['created_at']}: {made['file']}, {made['bytes']:,} bytes.",
    )
    output.say_notes(
        f"The data folder has lost {path}, so the backup lacks it too." for path in made["missing"]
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
def restore(file: Path, database: str | None) -> None:
    """Make a party anew from a backup, in an empty home.

    Jobs that had not ended at the time of the backup fail, and no command of that time is sent. Stop the
    old party for good before you serve the new one.
    """
    from fedsched import server

    _refuse_server()
    made = server.restore(home(), file, database)
    output.result(
        made,
        f"Restored party {made['party_id']} as of {made['created_at']} into {made['home']}.",
        f"Database:                 {made['database']}\n"
        f"Unfinished jobs ended:    {len(made['ended_jobs'])}\n"
        f"Unsent commands dropped:  {made['dropped_commands']}",
    )
    output.say_notes(f"The backup lacks the files of {what}, so it is gone." for what in made["lost"])
    option = f"--home {shlex.quote(made['home'])}"
    output.say("Review peers, grants and tokens: any that were revoked after the backup are valid again.")
    output.say(f"Make sure that the old server is stopped, then run `fedsched serve {option}`.")
