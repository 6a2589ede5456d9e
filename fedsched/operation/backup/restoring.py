"""Restores a party from a backup, into a new home and an empty database."""

import shutil
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from pydantic import BaseModel

from fedsched.core.errors import Conflict, Invalid, Unavailable
from fedsched.core.versions import HOME_FORMAT
from fedsched.db import dump, schema
from fedsched.files import replacing, sync
from fedsched.home import Home
from fedsched.operation import schedules
from fedsched.operation.access import audit
from fedsched.operation.backup import archive, unfinished
from fedsched.operation.files import share
from fedsched.operation.store import Store
from fedsched.settings import Settings, check_settings, given_variables, settings_text


class Restored(BaseModel):
    """What `fedsched restore` reports."""

    party_id: str
    home: str
    database: str
    created_at: str
    ended_jobs: list[str]
    dropped_commands: int
    paused_schedules: list[str]
    lost: list[str]
    damaged: list[str]


def restore(
    file: Path,
    home: Home,
    database: str | None,
    open_store: Callable[[Home, Settings], Store],
    passphrase: str | None,
) -> Restored:
    """Restores the backup. If anything fails, all that was created is removed again."""
    try:
        _check_empty(home.root, "Name a new folder with --home.")
        with archive.opened(file, passphrase) as packed, ExitStack() as undo:
            if passphrase is not None and not packed.encrypted:
                raise Invalid(
                    f"A passphrase was given, but {file} is not encrypted, so nothing shows who made it.",
                    "If you trust the file, restore it without a passphrase.",
                )
            manifest = packed.manifest
            values = {**manifest.settings, **({"database": database} if database else {})}
            store = open_store(home, _settings(file, values, database))
            target = store.db.target
            _check_empty(store.data.root, "Name an empty folder with FEDSCHED_DATA_DIR.")
            if dump.has_schema(target):
                raise Conflict(f"The database {target} is not empty.", "Name an empty one with --database.")
            for folder in (home.root, store.data.root):
                _claim(folder, undo)
            undo.callback(_erase, store)
            with closing(store.db):
                try:
                    with packed.open(archive.DATABASE) as lines:
                        dump.load(target, lines)
                except (ValueError, LookupError, TypeError):
                    raise archive.damaged(file) from None
                schema.prepare(target, store.party_id)
                with store.db.write():
                    # The old party may have fired them since, or may still be running.
                    paused = schedules.pause_all(store, "The party was restored from a backup.")
                    ended, dropped = unfinished.end_all(store, manifest.created_at)
                    lost = unfinished.forget_missing(store, manifest.missing)
                    audit.record(store, "party.restore", backup_of=manifest.created_at, ended_jobs=len(ended))
            _unpack(packed, {archive.HOME: home.root, archive.DATA: store.data.root})
            home.components.mkdir(exist_ok=True)
            home.database_mark.touch()
            # Last, since this file is what makes the folder a party.
            with replacing(home.settings_file, private=True, durable=True) as draft:
                draft.write_text(settings_text(values), encoding="utf-8")
            undo.pop_all()
    except OSError as error:
        raise Invalid(
            f"The party cannot be restored into {home.root}: {error.strerror}.",
            "Choose a --home that can be written and has room.",
        ) from None
    return Restored(
        party_id=store.party_id,
        home=str(home.root),
        database=str(target),
        created_at=manifest.created_at,
        ended_jobs=ended,
        dropped_commands=dropped,
        paused_schedules=paused,
        lost=lost,
        damaged=[manifest.known_as.get(path, path) for path in manifest.damaged],
    )


def _settings(file: Path, values: dict[str, object], database: str | None) -> Settings:
    """The settings with the environment's overrides, as `serve` will see them."""
    given = given_variables()
    if database and given.get("database", database) != database:
        raise Invalid("--database and FEDSCHED_DATABASE name different databases.", "Give only one of them.")
    places = {key: f"FEDSCHED_{key.upper()}" for key in given}
    settings = check_settings({**values, **given}, places, str(file))
    if settings.home_format > HOME_FORMAT:
        raise Invalid(f"{file} holds the home of a newer release.", "Upgrade fedsched.")
    return settings


def _check_empty(folder: Path, hint: str) -> None:
    # A file system of its own, as in a container, comes with `lost+found`.
    if folder.exists() and any(path.name != "lost+found" for path in folder.iterdir()):
        raise Conflict(f"{folder} is not empty.", hint)


def _claim(folder: Path, undo: ExitStack) -> None:
    for made in reversed([path for path in (folder, *folder.parents) if not path.exists()]):
        made.mkdir(mode=0o700 if made == folder else 0o777)
        undo.callback(made.rmdir)
    undo.callback(_clear, folder)


def _clear(folder: Path) -> None:
    for path in folder.iterdir():
        if not path.is_dir():
            path.unlink()
        elif path.name != "lost+found":
            shutil.rmtree(path)


def _erase(store: Store) -> None:
    with suppress(Unavailable):  # The failure that led here says more.
        dump.erase(store.db.target)


def _unpack(packed: archive.Reader, roots: dict[str, Path]) -> None:
    unpacked: dict[str, Path] = {}
    folders: set[Path] = set()
    for name, member in packed.manifest.files.items():
        area, _, rest = name.partition("/")
        file = roots[area] / rest
        folders.update(roots[area] / parent for parent in Path(rest).parents)
        if member in unpacked:
            share(unpacked[member], file, durable=False)
            continue
        file.parent.mkdir(parents=True, exist_ok=True)
        file.touch(0o600, exist_ok=False)
        with packed.open(member) as source, file.open("wb") as target:
            shutil.copyfileobj(source, target)
        sync(file)
        unpacked[member] = file
    sync(*folders)
