"""Writes a backup of a party, whether or not its server is running."""

import os
import shutil
import tempfile
import time
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO

from pydantic import BaseModel

from fedsched.core.errors import Conflict, Invalid, NotFound
from fedsched.core.units import rfc3339
from fedsched.core.versions import RELEASE
from fedsched.db import dump, schema
from fedsched.db.models import Job, SavedModel, StoredTable, Task
from fedsched.db.prepared import distinct, tuples
from fedsched.files import DRAFT_SUFFIX, replacing
from fedsched.home import Home
from fedsched.operation.backup.archive import DATA, DATABASE, FORMAT, HOME, MANIFEST, Manifest
from fedsched.operation.data.models import files_of
from fedsched.operation.data.tables import Tables
from fedsched.operation.rows import from_row
from fedsched.operation.store import Store

SNAPSHOTS_MAX = 5
_CHUNK_BYTES = 2**20


class BackedUp(BaseModel):
    """What `fedsched backup` reports."""

    file: str
    party_id: str
    created_at: str
    bytes: int
    files: int
    missing: list[str]


class _Packer:
    """Adds files to the ZIP archive, storing hard links to one file only once."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        self.archive = archive
        self._members: dict[str, str] = {}
        self._by_inode: dict[tuple[int, ...], str] = {}

    def add(self, name: str, file: Path) -> str | None:
        """The member with the file's content. None if the file is gone."""
        if name not in self._members:
            with suppress(FileNotFoundError), file.open("rb") as source:
                stat = os.fstat(source.fileno())
                # The number of a deleted file's inode is soon used again.
                inode = (stat.st_dev, stat.st_ino, stat.st_size, stat.st_mtime_ns)
                if inode not in self._by_inode:
                    self.write(name, source)
                self._members[name] = self._by_inode.setdefault(inode, name)
        return self._members.get(name)

    def write(self, name: str, source: IO[bytes], compressed: bool = False) -> None:
        entry = zipfile.ZipInfo(name, time.localtime()[:6])
        entry.compress_type = zipfile.ZIP_DEFLATED if compressed else zipfile.ZIP_STORED
        with self.archive.open(entry, "w", force_zip64=True) as member:
            shutil.copyfileobj(source, member, _CHUNK_BYTES)


def back_up(home: Home, store: Store, file: Path) -> BackedUp:
    """The file appears whole or not at all, and only its owner can read it."""
    if os.path.lexists(file) and not _is_backup(file):
        raise Conflict(f"{file} exists, and is not a backup.", "Choose another FILE.")
    if not dump.has_schema(store.db.target):
        if store.data.root.exists():
            raise NotFound(
                f"Party {store.party_id} has been served, but its database {store.db.target} is empty.",
                "Give this command the FEDSCHED_ variables that the server has.",
            )
        schema.prepare(store.db.target, store.party_id)
    try:
        with replacing(file, private=True, durable=True) as draft, zipfile.ZipFile(draft, "w") as archive:
            manifest = _fill(_Packer(archive), home, store, file.parent)
    except OSError as error:
        where = f" ({error.filename})" if error.filename and DRAFT_SUFFIX not in str(error.filename) else ""
        raise Invalid(
            f"The backup {file} of party {store.party_id} could not be made: {error.strerror}{where}.",
            "Run this as the party's user, and name a FILE in a folder that exists and has room.",
        ) from None
    return from_row(BackedUp, manifest, file=str(file), bytes=file.stat().st_size, files=len(manifest.files))


def _is_backup(file: Path) -> bool:
    with suppress(OSError, zipfile.BadZipFile):
        if file.is_file():
            with zipfile.ZipFile(file) as archive:
                return MANIFEST in archive.namelist()
    return False


def _fill(packer: _Packer, home: Home, store: Store, spare: Path) -> Manifest:
    """Writes a database snapshot, and the files that it refers to.

    If a file was deleted after the snapshot, a new snapshot is taken, which no longer refers to it. Tables,
    outputs and models never change, so the files that are already packed stay valid.
    """
    missing: list[str] = []
    with tempfile.TemporaryFile(dir=spare) as rows:
        for _ in range(SNAPSHOTS_MAX):
            rows.seek(0)
            rows.truncate()
            created_at = rfc3339(store.now_ms())
            with dump.snapshot(store.db.target, rows):
                needed = _needed_files(store)
                job_ids = distinct(Job.select(Job.job_id).where(~Job.deleted))
            missing_before, (files, missing) = missing, _pack_data(packer, store, needed)
            if set(missing) <= set(missing_before):
                break
        rows.seek(0)
        packer.write(DATABASE, rows, compressed=True)

    # The logs of tasks, and the users' own files.
    others = {
        f"{DATA}/{store.relative(file)}": file
        for job_id in job_ids
        for file in _files_in(store.data.job(job_id))
    }
    others |= {f"{HOME}/{file.relative_to(home.root)}": file for file in _home_files(home)}
    files |= {name: member for name, file in others.items() if (member := packer.add(name, file))}
    # A restored party must never open the old one's database or data folder, and needs no password to them.
    settings = {
        key: value for key, value in home.written_settings().items() if key not in ("database", "data_dir")
    }
    manifest = Manifest(
        format=FORMAT,
        release=RELEASE,
        party_id=store.party_id,
        created_at=created_at,
        settings={**settings, "party_id": store.party_id, "url": store.settings.url},
        files=files,
        missing=missing,
    )
    packer.archive.writestr(MANIFEST, manifest.model_dump_json(), zipfile.ZIP_DEFLATED)
    return manifest


def _needed_files(store: Store) -> list[Path]:
    tables = [Tables(store).file(version) for version in distinct(StoredTable.select(StoredTable.version))]
    made = tuples(Task.select(Task.outputs).where(Task.outputs.is_null(False)))
    outputs = [store.data.root / output["file"] for (outputs,) in made for output in outputs.values()]
    # The database may not have been migrated yet, so only the columns that it has are asked for.
    shares = [
        store.data.model(row.version) / name
        for row in SavedModel.raw("SELECT * FROM saved_model")
        for name in files_of(store, row)
    ]
    return tables + outputs + shares


def _pack_data(packer: _Packer, store: Store, needed: list[Path]) -> tuple[dict[str, str], list[str]]:
    files, missing = {}, set()
    for file in needed:
        name = f"{DATA}/{store.relative(file)}"
        if member := packer.add(name, file):
            files[name] = member
        else:
            missing.add(store.relative(file))
    return files, sorted(missing)


def _files_in(folder: Path) -> list[Path]:
    try:
        return sorted(path for path in folder.iterdir() if path.is_file())
    except FileNotFoundError:
        return []


def _home_files(home: Home) -> Iterator[Path]:
    yield from (home.key_file, home.token_file)
    for folder, _, _ in os.walk(home.components, followlinks=True):
        if Path(folder).name != "__pycache__":
            yield from _files_in(Path(folder))
