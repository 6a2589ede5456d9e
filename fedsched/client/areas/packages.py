"""The client's methods for packages and offers."""

import base64
import io
import os
import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from fedsched.client.areas.base import Area, listed
from fedsched.client.connection import route
from fedsched.client.files import File, FilePath
from fedsched.client.job import Record
from fedsched.core.errors import Invalid
from fedsched.core.package_limits import BYTES_MAX, FILES_MAX, LEFT_OUT, too_large

OnProgress = Callable[[str], object] | None


class Packages(Area):
    """Installs packages of components, offers them to peers, and answers their offers."""

    def packages(self) -> list[Record]:
        return list(self._get("packages"))

    def add_package(
        self,
        folder: FilePath,
        *,
        read: Sequence[FilePath] = (),
        sandbox: bool = True,
        on_progress: OnProgress = None,
    ) -> Record:
        """`read` opens paths on the server's machine to its tasks. Without `sandbox`, they have the server's rights."""
        body = {"archive": _packed(Path(folder)), **_access(read, sandbox)}
        return dict(self._connection.follow("/packages", body, on_progress))

    def remove_package(self, name: str) -> Record:
        """Removes every version. The record lists the `models` that can no longer predict."""
        return dict(self._delete("packages", name))

    def offer_package(
        self, folder: FilePath, to: Sequence[str], *, sandbox: bool = True, on_progress: OnProgress = None
    ) -> Record:
        """Sends it to these peers. It does not install it here."""
        body = {"archive": _packed(Path(folder)), "to": list(map(str, listed(to))), "sandbox": sandbox}
        return dict(self._connection.follow("/offers", body, on_progress))

    def offers(self) -> list[Record]:
        return list(self._get("offers"))

    def review_offer(self, name: str, *, sender: str | None = None) -> Record:
        return dict(self._get("offers", name, sender=sender))

    def download_offer(self, name: str, target: File, *, digest: str) -> None:
        """Writes the files that have this digest as a zip archive."""
        self._connection.download(route("offers", name, "archive"), {"digest": digest}, target)

    def accept_offer(
        self,
        name: str,
        digest: str,
        *,
        read: Sequence[FilePath] = (),
        sandbox: bool = True,
        on_progress: OnProgress = None,
    ) -> Record:
        """Installs the offer, if it still has the digest that was reviewed."""
        body = {"digest": digest, **_access(read, sandbox)}
        return dict(self._connection.follow(route("offers", name, "accept"), body, on_progress))

    def decline_offer(self, name: str, *, sender: str | None = None) -> list[Record]:
        return list(self._connection.call("DELETE", route("offers", name), query={"sender": sender}))


def _access(read: Sequence[FilePath], sandbox: bool) -> dict[str, Any]:
    paths = [read] if isinstance(read, str | os.PathLike) else read
    return {"read": [str(Path(path).absolute()) for path in paths], "sandbox": sandbox}


def _packed(folder: Path) -> str:
    if not (folder / "pyproject.toml").is_file():
        raise Invalid(
            f"{folder} is not a package: it has no pyproject.toml.", "Name the folder that holds that file."
        )
    content, folders, size = io.BytesIO(), [folder], 0
    try:
        with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
            for path in (
                path for parent in folders for path in parent.iterdir() if path.name not in LEFT_OUT
            ):
                if path.is_symlink() or not (path.is_dir() or path.is_file()) or not path.name.isprintable():
                    raise Invalid(
                        f"{str(path)!r} is not a plain file or folder, and could lead out of the package.",
                        "Remove it, or put a copy in its place.",
                    )
                if path.is_dir():
                    folders.append(path)
                elif (size := size + path.stat().st_size) > BYTES_MAX or len(archive.filelist) >= FILES_MAX:
                    raise too_large()
                else:
                    archive.writestr(path.relative_to(folder).as_posix(), path.read_bytes())
    except OSError as error:
        raise Invalid(
            f"{error.filename} cannot be read: {error.strerror}.", "Check its permissions."
        ) from None
    return base64.b64encode(content.getvalue()).decode()
