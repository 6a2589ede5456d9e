"""Finds the separator and the header from the first lines of a text table."""

import csv
import re
from collections import Counter
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from fedsched.core.errors import Invalid
from fedsched.table_files.options import ReadOptions
from fedsched.table_files.wording import counted, shown

SEPARATORS = ("\t", ",", ";", "|")
SEPARATOR_WORDS = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";", "pipe": "|"}
SAMPLE_CHARACTERS = 1 << 18
SAMPLE_RECORDS = 200
LINE_BYTES_MAX = 1 << 20
SEP_LINE = re.compile(r'"?sep=(.)"?[,;\t]*\s*', re.IGNORECASE)
NUMBER = re.compile(r"[+-]?\d*[.,]?\d+([eE][+-]?\d+)?")
FRACTION = re.compile(r"[+-]?\d*[.,]\d+")


@dataclass(frozen=True)
class Record:
    """A parsed row, and where it starts in the file."""

    lines_before: int
    bytes_before: int
    cells: list[str]


@dataclass(frozen=True)
class Layout:
    """A text table's separator and header, and where its data starts."""

    separator: str
    header: list[str]  # Trimmed. A column with no name has "".
    lines_before_data: int
    bytes_before_data: int
    spaced: bool = False  # Typed as "a, b, c": the spaces belong to the separator.


def is_blank(cells: list[str]) -> bool:
    return not "".join(cells).strip()


def find_layout(path: Path, options: ReadOptions, notes: list[str]) -> Layout:
    # The csv module has only this process-wide limit, whose default is below ours. It is never lowered.
    csv.field_size_limit(max(csv.field_size_limit(), LINE_BYTES_MAX))
    lines, start, declared = _sample(path, options.skip_lines or 0)
    named = named_separator(options.separator) if options.separator is not None else declared
    if options.skip_lines:
        notes.append(f"Skipped the first {counted(options.skip_lines, 'line')}, as --skip-lines asked.")
    parsed = {sep: _records(lines, sep, start) for sep in ([named] if named else SEPARATORS)}
    if not any(parsed.values()):
        raise Invalid(
            "The file is empty after --skip-lines." if options.skip_lines else "The file is empty.",
            "Check that it is the file you meant.",
        )
    has_titles = options.skip_lines is None and not options.no_header
    titles = {sep: _count_titles(records) if has_titles else 0 for sep, records in parsed.items()}
    separator = named or _choose(parsed, titles)
    records = parsed[separator]
    if not records:
        raise Invalid("The file holds only separators.", "Check that it is the file you meant.")
    first, *rest = records[titles[separator] :]
    if titles[separator]:
        notes.append(
            f"Skipped {counted(titles[separator], 'title line')} above the header on line "
            f"{first.lines_before + 1}, from {shown(separator.join(records[0].cells).strip(separator))}; "
            "--skip-lines says where the header is."
        )
    if len(first.cells) == 1 and not named and " " in first.cells[0].strip():
        notes.append("Found no separator, so each line is one value; --separator names one.")
    if options.no_header:
        return Layout(separator, [""] * len(first.cells), first.lines_before, first.bytes_before)
    header = [cell.strip().strip("\ufeff\u200b") for cell in first.cells]
    if options.skip_lines is None and options.id_column not in header:
        _check_header(header, first.lines_before, rest, notes)
    from_header = lines[first.lines_before - start.lines_before :]
    reader = csv.reader(from_header, delimiter=separator)
    next(reader)
    end = first.lines_before + reader.line_num
    end_bytes = start.bytes_before + len("".join(lines[: end - start.lines_before]).encode())
    spaced = (
        len(header) > 1
        and all(cell.startswith(" ") for cell in first.cells[1:])
        and any(cell.startswith(" ") for record in rest for cell in record.cells[1:])
    )
    if spaced:
        notes.append("Skipped the spaces after each separator.")
        names = next(csv.reader(from_header, delimiter=separator, skipinitialspace=True))
        header = [name.strip() for name in names]
    return Layout(separator, header, end, end_bytes, spaced)


def named_separator(text: str) -> str:
    separator = SEPARATOR_WORDS.get(text.lower(), text)
    if len(separator) != 1 or not separator.isascii() or separator in '"\r\n\0':
        raise Invalid(f"--separator {shown(text)} cannot part columns.", "Give one ASCII character, or tab.")
    return separator


def _sample(path: Path, skip_lines: int) -> tuple[list[str], Record, str | None]:
    """The first lines that matter, where they start, and the separator that a `sep=` line declares."""
    lines: list[str] = []
    skipped = skipped_bytes = characters = 0
    declared = None
    with path.open(encoding="utf-8", newline="") as file:
        for number, line in enumerate(iter(lambda: file.readline(LINE_BYTES_MAX), ""), 1):
            if len(line) >= LINE_BYTES_MAX:
                raise line_too_long(number)
            if number == 1:
                skipped_bytes = 3 * (len(line) - len(line := line.lstrip("\ufeff")))
                if match := SEP_LINE.fullmatch(line):
                    declared = named_separator(match[1])
            if number <= skip_lines or (number == 1 and declared) or not (lines or line.strip()):
                skipped, skipped_bytes = number, skipped_bytes + len(line.encode())
                continue
            lines.append(line)
            characters += len(line)
            if characters > SAMPLE_CHARACTERS and len(lines) > 10:
                break
    return lines, Record(skipped, skipped_bytes, []), declared


def line_too_long(number: int) -> Invalid:
    return Invalid(
        f"The row on line {number} is longer than 1 MB.",
        "Look for a quote that is never closed. If rows are really that long, upload Parquet.",
    )


def _records(lines: list[str], separator: str, start: Record) -> list[Record]:
    reader = csv.reader(lines, delimiter=separator)
    records, used, offset = [], 0, start.bytes_before
    try:
        for cells in reader:
            if not is_blank(cells):
                records.append(Record(start.lines_before + used, offset, cells))
            offset += len("".join(lines[used : reader.line_num]).encode())
            used = reader.line_num
            if len(records) == SAMPLE_RECORDS:
                break
    except csv.Error:
        pass  # A runaway quote. If this is the right separator, the full reading names the line.
    return records


def _filled(record: Record) -> int:
    return sum(bool(cell.strip()) for cell in record.cells)


def _count_titles(records: list[Record]) -> int:
    """How many title rows stand above the header. If unclear, 0: the file is then refused for its uneven rows."""
    if len(records) < 3:
        return 0
    widths = Counter(len(record.cells) for record in records[len(records) // 2 :])
    width = max(widths, key=lambda width: (widths[width], width))
    fullest = max((_filled(record) for record in records if len(record.cells) == width), default=0)
    for index, record in enumerate(records[:-1]):
        if len(record.cells) != width or _filled(record) < max(2, fullest - 1):
            continue
        above = records[:index]
        names = [cell.strip() for cell in record.cells if cell.strip()]
        if not above or NUMBER.fullmatch(names[0]) or any(map(FRACTION.fullmatch, names)):
            break
        set_apart = record.lines_before > above[-1].lines_before + 1
        numbers = any(map(NUMBER.fullmatch, names))
        if all(
            (_filled(title) == 1 and (len(title.cells) == 1 or not numbers))
            or (not numbers and (set_apart or title.cells[0].startswith("#") or 2 * _filled(title) <= width))
            for title in above
        ) and not (numbers and width == 2):
            return index
        break
    return 0


def _choose(parsed: dict[str, list[Record]], titles: dict[str, int]) -> str:
    scores = {}
    for separator, records in parsed.items():
        widths = [len(record.cells) for record in islice(records, titles[separator], None)]
        if widths and widths[0] > 1:
            agreeing = widths.count(widths[0]) / len(widths)
            # A wrong separator takes the header for a title, and a row with decimal commas for the header.
            header = records[titles[separator]].cells
            suspect = titles[separator] > 0 and any(map(NUMBER.fullmatch, header))
            scores[separator] = (agreeing > 0.5, not suspect, agreeing, -titles[separator])
    best = [separator for separator, score in scores.items() if score == max(scores.values())]
    if len(best) > 1 and best[0] != "\t":  # Unlike the others, a tab is hardly ever part of a value.
        raise Invalid(
            f"The separator is unclear: {best[0]!r} and {best[1]!r} fit the first lines equally well.",
            "Name it with --separator.",
        )
    return best[0] if best else ","


def _check_header(header: list[str], lines_before: int, rest: list[Record], notes: list[str]) -> None:
    """Refuses a header that looks like data, since that row would be lost."""
    names = [name for name in header if name]
    wordless = not any(character.isalpha() for name in names for character in name)
    numbered = len(names) > 1 and names == [str(number) for number in range(len(names))]  # As pandas does.
    if (wordless and not numbered) or any(map(FRACTION.fullmatch, names)):
        raise Invalid(
            f"The first row, on line {lines_before + 1}, looks like data and not like column names: "
            f"{shown(', '.join(header))}.",
            f"Use --no-header if it is data, or --skip-lines {lines_before} if it is the header.",
        )
    if rest and any(map(NUMBER.fullmatch, names)):
        notes.append(f"Took line {lines_before + 1} as the header; if it is data, use --no-header.")
