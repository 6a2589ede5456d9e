"""A backup's format: a ZIP file of a manifest, a dump of the database, and files under `home/` and `data/`."""

import json
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from fedsched.core.errors import Invalid

# Raised only for a change that an older release would misread.
FORMAT = 1
MANIFEST = "fedsched-backup.json"
DATABASE = "database.jsonl"
HOME, DATA = "home", "data"


class Manifest(BaseModel):
    """A backup's table of contents, and the party's settings."""

    format: int
    release: str
    party_id: str
    created_at: str
    settings: dict[str, Any]
    # Each file, and the member with its content. Hard links share one.
    files: dict[str, str]
    # What the database refers to and the disk lacked, relative to the data folder.
    missing: list[str]


@contextmanager
def opened(file: Path) -> Iterator[tuple[zipfile.ZipFile, Manifest]]:
    """Every checksum and name has been checked when the block begins."""
    try:
        stream = file.open("rb")
    except OSError as error:
        raise Invalid(f"{file} cannot be read: {error.strerror}.") from None
    with stream:
        try:
            archive = zipfile.ZipFile(stream)
            manifest = _checked(file, archive)
        except (
            zipfile.BadZipFile,
            zlib.error,
            LookupError,
            TypeError,
            ValueError,
            EOFError,
            RuntimeError,
            OSError,
        ):
            raise damaged(file) from None
        with archive:
            yield archive, manifest


def damaged(file: Path) -> Invalid:
    return Invalid(
        f"{file} is not a fedsched backup, or it is damaged.", "Copy it again, or use another backup."
    )


def _checked(file: Path, archive: zipfile.ZipFile) -> Manifest:
    written = json.loads(archive.read(MANIFEST))
    if written["format"] > FORMAT:
        raise Invalid(
            f"{file} has format {written['format']}, and this release reads up to {FORMAT}.",
            "Upgrade fedsched.",
        )
    manifest = Manifest.model_validate(written)
    for name in manifest.files:
        area, *parts = name.split("/")
        at_home = parts in (["party.key"], ["token"]) or parts[:1] == ["components"]
        if (
            not (area == DATA or (area == HOME and at_home))
            or not parts
            or {"", ".", ".."} & set(parts)
            or "\0" in name
        ):
            raise Invalid(
                f"{file} holds {name!r}, which has no place in a party's folders.",
                "`fedsched backup` did not write that. Do not trust this file.",
            )
    if not {DATABASE, *manifest.files.values()} <= set(archive.namelist()) or archive.testzip() is not None:
        raise damaged(file)
    return manifest
