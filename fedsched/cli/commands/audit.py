"""`fedsched audit`: reads and verifies the audit record."""

from typing import Any

import click

from fedsched.cli.base import Exit, Group, connect
from fedsched.cli.display import output


@click.group(cls=Group, epilog="fedsched audit list\nfedsched audit verify")
def audit() -> None:
    """Read and check the record of who did what at this party."""


@audit.command(
    "list", epilog="fedsched audit list --action task.start\nfedsched audit list --actor party:9999 -o json"
)
@click.option("--job", metavar="JOB", help="Only this job's entries; give its full id.")
@click.option("--actor", metavar="NAME", help="A user, or party:ID for a partner.")
@click.option("--action", metavar="ACTION", help="Such as job.approve, grant.add or table.read.")
@click.option("--before", metavar="NUMBER", type=click.IntRange(0), help="Only older entries: the next page.")
@click.option(
    "-m", "--max-size", metavar="N", type=click.IntRange(1), help="At most this many.  [default: 100]"
)
def list_(**filters: Any) -> None:
    """List the entries, newest first."""
    output.listing(connect().audit(**filters), "number at actor action job_id details", "No entries.")


@audit.command(epilog="fedsched audit verify\nfedsched audit verify --head 9f2c…")
@click.option("--head", metavar="HASH", help="A head hash noted earlier, which must still be in the record.")
def verify(head: str | None) -> None:
    """Check that no entry has been changed or removed.

    Note the head hash somewhere else: only with it does a later check show that the end was cut off. Exits 1
    if the record is not whole.
    """
    found = connect().verify_audit(head)
    whole = f"All {found['entries']} entries are as they were written. The head hash is {found['head']}."
    output.result(found, found["problem"] or whole)
    if not found["ok"]:
        raise SystemExit(Exit.REFUSED)
