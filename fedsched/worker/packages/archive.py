"""Checks a package's ZIP archive, which may come from a partner, and takes its digest."""

import hashlib
import io
import json
import stat
import zipfile
import zlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath

from fedsched.core.errors import Invalid
from fedsched.core.package_limits import BYTES_MAX, FILES_MAX, LEFT_OUT, too_large
from fedsched.worker.packages import project


@dataclass(frozen=True)
class Contents:
    """A package's files, by their path in its folder."""

    files: dict[str, bytes]

    @cached_property
    def digest(self) -> str:
        """Covers each file's path and content, and nothing of how they were packed."""
        listed = sorted((path, hashlib.sha256(content).hexdigest()) for path, content in self.files.items())
        return hashlib.sha256(json.dumps(listed).encode()).hexdigest()

    @cached_property
    def project(self) -> project.Project:
        if project.FILE not in self.files:
            raise Invalid(f"The package has no {project.FILE}.", "Name the folder that holds that file.")
        return project.read(self.files[project.FILE])

    def packed(self) -> bytes:
        with zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
            for path in sorted(self.files):
                archive.writestr(path, self.files[path])
        return content.getvalue()

    def write(self, folder: Path) -> None:
        for path, content in self.files.items():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_bytes(content)


def unpack(content: bytes) -> Contents:
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            members = [member for member in archive.infolist() if not member.filename.endswith("/")]
            if len(members) > FILES_MAX or sum(member.file_size for member in members) > BYTES_MAX:
                raise too_large()
            files = {}
            for member in members:
                path = _path(member)
                with archive.open(member) as stream:
                    files[path] = stream.read(member.file_size)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError, OSError):
        raise Invalid("The package is not a whole ZIP archive.", "Send it again.") from None
    folders = {str(parent) for path in files for parent in PurePosixPath(path).parents}
    if len(files) != len(members) or folders & files.keys():
        raise Invalid("The package's archive has a path twice.", "Pack it from a folder.")
    return Contents(files)


def _path(member: zipfile.ZipInfo) -> str:
    path, parts = member.filename, member.filename.split("/")
    odd = {"", ".", "..", *LEFT_OUT} & set(parts) or "\\" in path or not path.isprintable()
    plain = stat.S_IFMT(member.external_attr >> 16) in (0, stat.S_IFREG)
    # zipfile does not bound what the other methods expand to.
    bounded = member.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
    if odd or not plain or not bounded or len(path.encode()) > 255:
        raise Invalid(
            f"The package holds {path[:255]!r}, which is not a plain file inside its folder.",
            "Remove it, or give it a plain and shorter name.",
        )
    if path.endswith((".pyc", ".so")):
        raise Invalid(
            f"The package holds {path!r}, which Python could import in place of the source that an admin has read.",
            "Remove it. Compiled code comes as a wheel, under `dependencies`.",
        )
    return path
