"""Shows an offer to an admin: its files, dependencies and declarations, and what changed. Nothing of it runs."""

import difflib
import hashlib
from dataclasses import asdict
from typing import Any

from pydantic import BaseModel, Field

from fedsched.worker.packages.archive import Contents
from fedsched.worker.packages.registry import Offer, Version

COMPARED_BYTES_MAX = 200_000


class File(BaseModel):
    """One file of a package."""

    path: str
    bytes: int
    sha256: str


class Changes(BaseModel):
    """How an offer differs from the version that is installed."""

    since: str = Field(description="That version's digest.")
    added: list[str]
    removed: list[str]
    changed: list[str]
    dependencies_added: list[str]
    dependencies_removed: list[str]
    components_before: list[dict[str, Any]]
    diff: str


class Review(BaseModel, validate_by_name=True, serialize_by_alias=True):
    """All that an admin is asked to accept."""

    name: str
    version: str
    sender: str = Field(alias="from")
    digest: str
    files: list[File]
    dependencies: list[str]
    components: list[dict[str, Any]] = Field(description="As the sender states them. Accepting checks that.")
    changes: Changes | None


def review(offer: Offer, contents: Contents, before: tuple[Version, Contents] | None) -> Review:
    return Review.model_validate(
        {
            **offer.model_dump(include={"name", "sender", "digest", "components"}),
            "version": contents.project.version,
            "files": [
                File(path=path, bytes=len(content), sha256=hashlib.sha256(content).hexdigest())
                for path, content in sorted(contents.files.items())
            ],
            "dependencies": contents.project.dependencies,
            "changes": before and _changes(*before, contents),
        }
    )


def _changes(accepted: Version, before: Contents, after: Contents) -> Changes:
    old, new = before.files, after.files
    differing = [path for path in sorted({*old, *new}) if old.get(path) != new.get(path)]
    needed, needs = set(before.project.dependencies), set(after.project.dependencies)
    return Changes(
        since=accepted.digest,
        added=[path for path in differing if path not in old],
        removed=[path for path in differing if path not in new],
        changed=[path for path in differing if path in old and path in new],
        dependencies_added=sorted(needs - needed),
        dependencies_removed=sorted(needed - needs),
        components_before=[asdict(info) for info in accepted.components],
        diff="\n".join(_diff(path, old.get(path, b""), new.get(path, b"")) for path in differing),
    )


def _diff(path: str, old: bytes, new: bytes) -> str:
    if max(len(old), len(new)) > COMPARED_BYTES_MAX or b"\0" in old + new:
        return f"{path} differs, and is too large or not text."
    lines = ([line.decode(errors="backslashreplace") for line in side.splitlines()] for side in (old, new))
    return "\n".join(difflib.unified_diff(next(lines), next(lines), f"a/{path}", f"b/{path}", lineterm=""))
