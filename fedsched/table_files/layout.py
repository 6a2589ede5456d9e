"""Finds the separator and the header from the first lines of a text table."""

import csv
import json
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from fedsched.core.errors import Invalid
from fedsched.table_files.options import ReadOptions
from fedsched.table_files.wording import counted, shown

SEPARATORS = ("\t", ",", ";", "|")
SEPARATOR_WORDS = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";", "pipe": "|"}
SAMPLE_CHARACTERS = 1 << 18
SAMPLE_RECORDS = 40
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


def find_layout(path: Path, options: ReadOptions, folder: Path, notes: list[str]) -> Layout:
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
    skipped = 0
    if not (separator := _even_separator(parsed)):
        # Starting DuckDB takes a quarter of a second, so it is asked only where the first rows are uneven.
        # Unless it finds titles, take the separator that cuts most rows: the width check then names the bad one.
        cut = {
            sep: [len(record.cells) > 1 for record in records] for sep, records in parsed.items() if records
        }
        usual = [sep for sep in cut if cut[sep][0] or 2 * sum(cut[sep]) > len(cut[sep])]
        separator = named or max(usual, key=lambda sep: sum(cut[sep]), default=",")
        if has_titles and any(map(any, cut.values())):
            found, count = _sniff(lines, named, folder) or (separator, 0)
            # DuckDB would also pass over the header and good rows, to reach a bad one.
            rival = any(cut[sep][count - 1 : count + 1] == [True, True] for sep in cut if sep != found)
            if count and not rival and _are_titles(parsed.get(found, []), count):
                below = lines[parsed[found][count].lines_before - start.lines_before :]
                even = _even_separator({sep: _records(below, sep, start) for sep in parsed})
                separator, skipped = even or found, count
    records = parsed[separator]
    if not records:
        raise Invalid("The file holds only separators.", "Check that it is the file you meant.")
    # A spreadsheet pads its titles to the table's width, which hides them from DuckDB.
    if has_titles and not all(map(str.strip, records[skipped].cells[1:] or [""])):
        skipped = next((n for n in range(skipped + 1, len(records)) if _are_titles(records, n)), skipped)
    first, *rest = records[skipped:]
    if skipped:
        notes.append(
            f"Skipped {counted(skipped, 'title line')} above the header on line "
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


def _even_separator(parsed: dict[str, list[Record]]) -> str | None:
    """The separator that cuts each of the first rows into the same number of columns."""
    widths = {separator: {len(record.cells) for record in records} for separator, records in parsed.items()}
    even = [separator for separator, seen in widths.items() if len(seen) == 1 and seen != {1}]
    if len(even) > 1 and even[0] != "\t":  # Unlike the others, a tab is hardly ever part of a value.
        raise Invalid(
            f"The separator is unclear: {even[0]!r} and {even[1]!r} fit the first lines equally well.",
            "Name it with --separator.",
        )
    return even[0] if even else None


def _sniff(lines: list[str], separator: str | None, folder: Path) -> tuple[str, int] | None:
    """DuckDB's separator, and its count of the filled lines above the header."""
    filled = [line.rstrip("\r\n") for line in lines if line.strip().strip("".join(SEPARATORS))]
    sample = "\n".join(filled[:SAMPLE_RECORDS]) + "\n"
    # Only the rows' widths matter, and a quoted value may be cut off here.
    (folder / "sample.csv").write_text(re.sub(r'"[^"]*(?:"|$)', "v", sample), encoding="utf-8")
    program = [sys.executable, "-P", Path(__file__).with_name("sniffer.py"), "sample.csv", separator or ""]
    answer = subprocess.run(list(map(str, program)), cwd=folder, capture_output=True, check=True, timeout=60)
    found = json.loads(answer.stdout)
    return (found[0], found[1]) if found else None


def _are_titles(records: list[Record], count: int) -> bool:
    """Whether the first rows are too empty to be a header, and the next one can be."""
    if count + 1 >= len(records) or any(map(FRACTION.fullmatch, map(str.strip, records[count].cells))):
        return False
    filled = [[p for p, cell in enumerate(record.cells) if cell.strip()] for record in records]
    used = sorted({position for positions in filled[count:] for position in positions})
    names = [records[count].cells[position].strip() for position in filled[count]]
    if len(names) < max(2, len(used) - 1) or NUMBER.fullmatch(names[0]):
        return False
    numbers = any(map(NUMBER.fullmatch, names))
    set_apart = records[count].lines_before > records[count - 1].lines_before + 1
    # `name,` over `ann,Paris` may be a header that lacks a name, unless the rows below are of another kind.
    below = any(NUMBER.fullmatch(cell.strip()) for record in records[count + 1 :] for cell in record.cells)
    bare = len(records[count - 1].cells) == 1
    if len(used) == 2 and (numbers or not (bare or set_apart or below or "id" in map(str.lower, names))):
        return False
    # A row that names the last column is a header, even with as few names as pandas gives it.
    return all(
        title.cells[0].startswith("#")
        or (
            used[-1] not in own
            and (len(own) == 1 or (not numbers and (set_apart or 2 * len(own) <= len(used))))
        )
        for title, own in zip(records[:count], filled, strict=False)
    )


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
