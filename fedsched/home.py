"""A party's folder. Light enough for every client command to import."""

import base64
import hashlib
import os
import re
import tomllib
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from fedsched.core.errors import Invalid, NotFound
from fedsched.core.tasks import TaskKey

DEFAULT_HOME = "~/.fedsched"


@dataclass(frozen=True)
class Home:
    """Names the files in a party's folder, and reads the settings that a client needs."""

    root: Path

    @classmethod
    def at(cls, path: str | os.PathLike[str] | None = None) -> "Home":
        return cls(Path(path or os.environ.get("FEDSCHED_HOME") or DEFAULT_HOME).expanduser().absolute())

    @property
    def settings_file(self) -> Path:
        return self.root / "fedsched.toml"

    @property
    def token_file(self) -> Path:
        return self.root / "token"

    @property
    def key_file(self) -> Path:
        return self.root / "party.key"

    @property
    def pid_file(self) -> Path:
        return self.root / "server.pid"

    @property
    def database_mark(self) -> Path:
        """Exists once the party has had a database."""
        return self.root / ".has-database"

    @property
    def components(self) -> Path:
        return self.root / "components"

    @property
    def exports(self) -> Path:
        return self.root / "exports"

    def written_settings(self) -> dict[str, object]:
        try:
            return tomllib.loads(self.settings_file.read_text(encoding="utf-8-sig"))
        except (FileNotFoundError, NotADirectoryError):
            raise NotFound(
                f"There is no party at {self.root}.",
                "Name its folder with --home, or make one with `fedsched init`.",
            ) from None
        except (OSError, UnicodeError, tomllib.TOMLDecodeError) as error:
            raise Invalid(f"{self.settings_file} cannot be read: {error}.", "Correct the file.") from None

    def file(self, setting: str) -> Path | None:
        """The file that a setting names."""
        return self.root / Path(setting).expanduser() if setting else None

    def certificate(self) -> Path | None:
        """What the server shows, if it speaks TLS itself."""
        return self.file(self._setting("tls_cert"))

    def server_url(self) -> str:
        """Where this party's own users reach its server."""
        outbound_only = self._setting("outbound_only").lower() in ("true", "1", "yes", "on", "t", "y")
        listen = self._setting("users_listen") or self._setting("listen")
        host, _, port = (listen or default_listen(self._setting("url"), outbound_only)).rpartition(":")
        scheme = "https" if self.certificate() else "http"
        return f"{scheme}://{ {'0.0.0.0': '127.0.0.1', '[::]': '[::1]'}.get(host, host) }:{port}"

    def _setting(self, key: str) -> str:
        return str(os.environ.get(f"FEDSCHED_{key.upper()}", self.written_settings().get(key, "")))


def certificate_fingerprint(file: Path) -> str:
    """SHA-256 of the file's first certificate. It identifies a server at an address that it does not name."""
    try:
        first = re.findall(rb"-----BEGIN CERTIFICATE-----([^-]+)-----END", file.read_bytes())[0]
        return hashlib.sha256(base64.b64decode(first)).hexdigest()
    except (OSError, ValueError, IndexError):
        raise Invalid(f"No certificate can be read from {file}.", "Check the setting `tls_cert`.") from None


def is_loopback(host: str) -> bool:
    return host in ("localhost", "::1") or (host.startswith("127.") and host.replace(".", "").isdigit())


def default_listen(url: str, outbound_only: bool = False) -> str:
    """The URL's port, on loopback if the URL is."""
    parts = urlsplit(url)
    if outbound_only:
        return f"127.0.0.1:{parts.port or 9380}"
    host = parts.hostname or ""
    address = {"localhost": "127.0.0.1", "::1": "[::1]"}.get(host, host) if is_loopback(host) else "0.0.0.0"
    return f"{address}:{parts.port or (443 if parts.scheme == 'https' else 80)}"


@dataclass(frozen=True)
class DataFolder:
    """Names the paths in the data folder. The database holds them relative to `root`, so it can be moved."""

    root: Path

    @property
    def tables(self) -> Path:
        return self.root / "tables"

    @property
    def scratch(self) -> Path:
        return self.root / "scratch"

    @property
    def packages(self) -> Path:
        return self.root / "packages"

    def model(self, version: str) -> Path:
        return self.root / "models" / version

    def job(self, job_id: str) -> Path:
        return self.root / "jobs" / job_id

    def outputs(self, key: TaskKey) -> Path:
        return self.job(key.job_id) / f"{key.step}.{key.role}.{key.version}"

    def log(self, key: TaskKey) -> Path:
        return self.job(key.job_id) / f"{key.step}.{key.role}.{key.version}.log"

    def leftovers(self, job_id: str) -> Path:
        """What a job needs only while it runs."""
        return self.job(job_id) / "running"

    def mailbox(self, key: TaskKey) -> Path:
        return self.leftovers(key.job_id) / f"{key.step}.{key.role}.{key.version}.mail"

    def all_checkpoints(self, job_id: str) -> Path:
        """Kept until the job succeeds, so that a rerun can go on from them."""
        return self.job(job_id) / "checkpoints"

    def checkpoints(self, key: TaskKey) -> Path:
        return self.all_checkpoints(key.job_id) / f"{key.step}.{key.role}.{key.version}"
