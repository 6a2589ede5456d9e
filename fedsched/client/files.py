"""Reading and writing the user's own files, with refusals in place of operating system errors."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import groupby
from pathlib import Path
from typing import Any, BinaryIO

from fedsched.core.errors import Invalid
from fedsched.files import replacing

FilePath = str | os.PathLike[str]
File = FilePath | BinaryIO


@contextmanager
def reading(source: File) -> Iterator[BinaryIO]:
    if not isinstance(source, str | os.PathLike):
        yield source
        return
    try:
        with Path(source).open("rb") as stream:
            yield stream
    except OSError as error:
        raise Invalid(f"{source} cannot be read: {error.strerror}.", "Check the path.") from None


def read_text(source: File) -> str:
    with reading(source) as stream:
        content = stream.read()
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise Invalid(f"{name_of(source)} is not UTF-8 text on line {line}.", "Save it as UTF-8.") from None


def name_of(file: File) -> str:
    return os.fspath(file) if isinstance(file, str | os.PathLike) else str(getattr(file, "name", "<stream>"))


@contextmanager
def writing(target: File) -> Iterator[BinaryIO]:
    """A path gets all of its new content or none of it."""
    if not isinstance(target, str | os.PathLike):
        yield target
        target.flush()
        return
    try:
        path = Path(target)
        if path.exists() and not path.is_file():  # A pipe or a device must not be replaced.
            with path.open("wb") as stream:
                yield stream
            return
        path = path.resolve()
        with replacing(path) as draft, draft.open("xb") as stream:
            if path.exists():
                draft.chmod(path.stat().st_mode & 0o777)
            yield stream
    except BrokenPipeError:
        raise
    except OSError as error:
        raise Invalid(f"{target} cannot be written: {error.strerror}.", "Choose another path.") from None


def unpack(table: Any, folder: Path) -> list[Path]:
    """Writes a table of `path` and `content`, in which a large file has several rows in a row.

    A package made the table, so nothing is written unless every path is new, and stays inside the folder.
    """
    kinds = {field.name: str(field.type) for field in table.schema}
    if (
        kinds != {"path": "string", "content": "binary"}
        or table["path"].null_count
        or table["content"].null_count
    ):
        raise Invalid("The step's output `files` holds no files.", "Read it with `fedsched job output`.")
    paths, root = table["path"].to_pylist(), folder.resolve()
    for path in dict.fromkeys(paths):
        if "\0" in path or root not in (root / path).resolve().parents:
            raise Invalid(
                f"The step's file {path[:200]!r} would lie outside {folder}.",
                "Read the table with `fedsched job output`.",
            )
        if os.path.lexists(root / path):
            raise Invalid(
                f"{folder} already has a file {path[:200]!r}.", "Name a new folder, or move that file."
            )
    written = []
    for path, rows in groupby(range(len(paths)), paths.__getitem__):
        with suppress(OSError):  # `writing` says so.
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
        with writing(folder / path) as stream:
            stream.writelines(table["content"][row].as_py() for row in rows)
        written.append(folder / path)
    return written


def table_format(target: File) -> str:
    """CSV, unless the name asks for Parquet."""
    suffix = Path(name_of(target)).suffix.lower()
    if suffix in (".xlsx", ".xls", ".json", ".jsonl", ".arrow", ".feather", ".tsv", ".gz", ".zip"):
        raise Invalid(f"A table cannot be written as {suffix}.", "Name a .csv or a .parquet file.")
    return "parquet" if suffix in (".parquet", ".pq") else "csv"
