"""Results go to standard output, as JSON or for people; all else goes to standard error."""

import json
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from io import BytesIO
from typing import TYPE_CHECKING, Any

import click

from fedsched.cli.base import given
from fedsched.cli.display.text import aligned, cell, moment, printable

if TYPE_CHECKING:
    from fedsched.client.files import File

Record = Mapping[str, Any]

raw_option = click.option(
    "--raw", is_flag=True, help="In CSV, leave text as it is even if a spreadsheet would run it as a formula."
)


def wants_json() -> bool:
    return given("output") == "json"


def print_json(value: Any) -> None:
    click.echo(json.dumps(value, indent=2))


def say(message: str) -> None:
    click.echo(printable(message), err=True)


def say_notes(notes: Iterable[str] | None) -> None:
    for note in notes or ():
        say(f"Note: {note}")


def result(value: Any, *blocks: str) -> None:
    """Prints the value as JSON, or else the blocks of text that are not empty."""
    if wants_json():
        print_json(value)
    else:
        click.echo(printable("\n\n".join(block for block in blocks if block), lines=True))


def listing(records: Sequence[Record], keys: str, empty: str, **computed: Callable[[Record], Any]) -> None:
    if records or wants_json():
        result(records, columns(records, keys, **computed))
    else:
        say(empty)


def columns(records: Sequence[Record], keys: str, **computed: Callable[[Record], Any]) -> str:
    """A table of the space-separated `keys`, each taken from the record unless `computed` has it."""
    if not records:
        return ""
    names = keys.split()
    rows = [
        [_shown(key, computed[key](record) if key in computed else record.get(key)) for key in names]
        for record in records
    ]
    return "\n".join(aligned([[_label(key).upper() for key in names], *rows]))


def fields(record: Record, keys: str | None = None) -> str:
    """A line for each of the space-separated `keys` that has a value; by default, for all."""
    present = [key for key in (keys.split() if keys else record) if record.get(key) not in (None, "", [], {})]
    return "\n".join(aligned([[f"{_label(key).capitalize()}:", _shown(key, record[key])] for key in present]))


def _label(key: str) -> str:
    return printable(key.removesuffix("_at").replace("party_id", "party").replace("_", " "))


def _shown(key: str, value: Any) -> str:
    return cell(moment(value) if key.endswith("_at") and isinstance(value, str) else value)


def check_target(file: str) -> None:
    if file == "-" and wants_json():
        raise click.UsageError("`-` and `-o json` both need standard output. Name a file.")


def save(file: str, write: Callable[["File"], None]) -> None:
    """Has `write` fill the file, or standard output for `-`."""
    check_target(file)
    if file != "-":
        write(file)
        result({"file": file}, f"Wrote {printable(file)}.")
    elif sys.stdout.isatty():
        write(content := BytesIO())
        click.echo(printable(content.getvalue().decode(errors="replace"), lines=True), nl=False)
    else:
        write(sys.stdout.buffer)
