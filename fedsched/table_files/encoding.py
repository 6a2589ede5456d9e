"""Turns a text file into UTF-8, which it is already unless `--encoding` says otherwise."""

import codecs
from collections.abc import Iterator
from pathlib import Path

from fedsched.core.errors import Invalid
from fedsched.table_files.wording import shown

CHUNK_BYTES = 1 << 20


def chunks(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        while chunk := file.read(CHUNK_BYTES):
            yield chunk


def as_utf8(source: Path, named: str | None, folder: Path) -> tuple[Path, str]:
    """The text as UTF-8 (`source` itself if it already is), and the encoding that it had."""
    encoding = _known(named or "utf-8")
    if encoding == "utf-8":
        for _ in _decoded(source, encoding):
            pass
        return source, encoding
    with (folder / "utf-8").open("w", encoding="utf-8", newline="") as file:
        file.writelines(_decoded(source, encoding))
    return folder / "utf-8", encoding


def _known(name: str) -> str:
    try:
        "a".encode(name)  # Unlike a look-up, this also refuses codecs such as zlib.
    except (LookupError, ValueError):
        raise Invalid(
            f"--encoding {shown(name)} is not a known encoding.", "Try utf-8, utf-16, gbk or cp1252."
        ) from None
    return codecs.lookup(name).name.removesuffix("-sig")


def _decoded(source: Path, encoding: str) -> Iterator[str]:
    decoder = codecs.getincrementaldecoder(encoding)()
    line = 1
    try:
        for chunk in chunks(source):
            text = decoder.decode(chunk)
            if "\0" in text:
                line += _line_ends(text.partition("\0")[0])
                raise Invalid(
                    f"Line {line} holds a zero byte, so the file is damaged or is not CSV, Parquet or xlsx.",
                    "Save it in one of those formats. If it is text, name its encoding with --encoding.",
                )
            line += _line_ends(text)
            yield text
        yield decoder.decode(b"", final=True)
    except UnicodeError as error:
        if isinstance(error, UnicodeDecodeError):
            line += _line_ends(error.object[: error.start].decode(encoding, "replace"))
        raise Invalid(
            f"The text on line {line} is not valid {encoding}.",
            "Save the file as UTF-8, or name its encoding with --encoding, like cp1252, gb18030 or utf-16.",
        ) from None


def _line_ends(text: str) -> int:
    return text.count("\n") or text.count("\r")
