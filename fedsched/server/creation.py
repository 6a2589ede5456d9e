"""Making a party's home."""

import os
import secrets
from pathlib import Path
from typing import Any

from fedsched.core.errors import Conflict, Invalid
from fedsched.core.versions import HOME_FORMAT
from fedsched.db.connections import Target
from fedsched.home import Home
from fedsched.settings import Settings, check_settings, settings_text
from fedsched.trust.keys import Card, load_key, new_key_pem, public_text


def init(home: Home, party_id: str, url: str, **other_settings: Any) -> dict[str, Any]:
    """Makes a party's folder, and returns its card."""
    given = {key: value for key, value in other_settings.items() if value is not None}
    values = {"home_format": HOME_FORMAT, "party_id": party_id, "url": url, **given}
    settings = check_settings(values, {key: f"--{key.replace('_', '-')}" for key in values}, "init")
    Target(settings.database, home.root)
    if home.settings_file.exists():
        raise Conflict(
            f"There is already a party at {home.root}.", "Choose another --home, or edit its fedsched.toml."
        )
    try:
        home.root.mkdir(mode=0o700, parents=True, exist_ok=True)
        home.components.mkdir(exist_ok=True)
        _write_secret(home.key_file, new_key_pem())
        _write_secret(home.token_file, f"fs_{secrets.token_urlsafe(32)}\n".encode())
        # Last, since this file is what makes the folder a party. It may hold a database password.
        _write_secret(home.settings_file, settings_text(values).encode())
    except OSError as error:
        raise Invalid(f"{home.root} cannot be written: {error.strerror}.", "Choose another --home.") from None
    return card_of(home, settings)


def _write_secret(path: Path, content: bytes) -> None:
    """A key or token that is there already is kept."""
    if not path.exists():
        with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())


def card_of(home: Home, settings: Settings) -> dict[str, Any]:
    return Card.of(settings, public_text(load_key(home))).model_dump()
