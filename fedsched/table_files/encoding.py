"""Finds a text file's encoding. Statistical detectors misread short files, so an unclear file is refused."""

import codecs
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from fedsched.core.errors import Invalid
from fedsched.table_files.wording import shown

CHUNK_BYTES = 1 << 20
SAMPLE_LINES = 500
PLAUSIBLE_SHARE = 0.8
MARKS = (  # UTF-32's little-endian mark begins with UTF-16's.
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF8, "utf-8"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
NAME_IT = "Name the encoding with --encoding, or save the file as UTF-8."
# A run of characters beyond ASCII, with its two neighbours.
FOREIGN_RUN = re.compile(r"([\x00-\x7f]?)([^\x00-\x7f]+)(?=([\x00-\x7f]?))")


def chunks(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        while chunk := file.read(CHUNK_BYTES):
            yield chunk


def as_utf8(source: Path, named: str | None, folder: Path, notes: list[str]) -> tuple[Path, str]:
    """The text as UTF-8 (`source` itself if it already is), and the encoding that it had."""
    encoding = _known(named) if named else _declared(source)
    if encoding in (None, "utf-8"):
        try:
            for _ in _decoded(source, "utf-8"):
                pass
            return source, "utf-8"
        except Invalid as refusal:
            if encoding or refusal.hint != NAME_IT:
                raise
            encoding = _guess(source, refusal)
            notes.append(f"The file is not UTF-8, so it was read as {encoding}; --encoding names another.")
    assert encoding
    target = folder / "utf-8"
    with target.open("w", encoding="utf-8", newline="") as file:
        file.writelines(_decoded(source, encoding))
    return target, encoding


def _known(name: str) -> str:
    try:
        "a".encode(name)  # Unlike a look-up, this also refuses codecs such as zlib.
    except (LookupError, ValueError):
        raise Invalid(
            f"--encoding {shown(name)} is not a known encoding.", "Try utf-8, utf-16, gbk or cp1252."
        ) from None
    return codecs.lookup(name).name.removesuffix("-sig")


def _declared(source: Path) -> str | None:
    with source.open("rb") as file:
        start = file.read(4096)
    for mark, encoding in MARKS:
        if start.startswith(mark):
            return encoding
    # Without a mark, UTF-16 shows by the zero byte beside each digit and separator.
    even, odd = start[0::2].count(0), start[1::2].count(0)
    if max(even, odd) > len(start) / 8 and min(even, odd) < max(even, odd) / 8:
        return "utf-16-le" if odd > even else "utf-16-be"
    return None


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
        raise Invalid(f"The text on line {line} is not valid {encoding}.", NAME_IT) from None


def _line_ends(text: str) -> int:
    return text.count("\n") or text.count("\r")


def _guess(source: Path, not_utf8: Invalid) -> str:
    with source.open(encoding="latin-1") as file:
        lines = iter(lambda: file.readline(CHUNK_BYTES // 16), "")
        foreign = (line.rstrip("\n").encode("latin-1") for line in lines if not line.isascii())
        sample = list(islice(foreign, SAMPLE_LINES))
    if any(b"\0" in line for line in sample):
        raise Invalid("The file is not CSV, Parquet or xlsx.", "Save it in one of those formats.")
    if 2 * sum("\ufffd" not in line.decode("utf-8", "replace") for line in sample) >= len(sample):
        raise Invalid(f"{not_utf8.message} Other lines are, so the file may mix encodings.", NAME_IT)
    plausible = []
    for encoding, fits in (("gb18030", _is_chinese), ("cp1252", _is_western)):
        text = b"\n".join(sample).decode(encoding, "replace")
        runs = FOREIGN_RUN.findall(text)
        if "\ufffd" not in text and sum(fits(*run) for run in runs) >= PLAUSIBLE_SHARE * len(runs):
            plausible.append(encoding)
    if len(plausible) == 1:
        return plausible[0]
    start = max(0, next(i for i, byte in enumerate(sample[0]) if byte > 127) - 15)
    chinese, western = (shown(sample[0][start:].decode(name, "replace")) for name in ("gb18030", "cp1252"))
    raise Invalid(
        f"{not_utf8.message} Its encoding is unclear: it reads {chinese} with --encoding gb18030 "
        f"and {western} with --encoding cp1252.",
        NAME_IT,
    )


def _is_chinese(before: str, run: str, after: str) -> bool:
    if len(run) == 1 and (before.islower() or after.islower()):
        return False  # The "öß" of "Größe" is also one Chinese character.
    common = len(run.encode("gb2312", "ignore")) // 2
    return 2 * common > len(run) or (2 * common == len(run) > 0 and not (before + after).isalpha())


def _is_western(before: str, run: str, after: str) -> bool:
    in_word = before.isalpha() or after.isalpha()
    letters = all(character.isalpha() or character in "’‘“”«»–—…°\xa0" for character in run)
    return len(run) == 1 or (in_word and letters and len(run) <= 3)
