"""Reads files whose rows differ in width because each lists its own features, such as tags or SVMlight's pairs."""

import csv
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path

from fedsched.table_files.layout import LINE_BYTES_MAX, SEPARATORS, line_too_long, named_separator
from fedsched.table_files.options import ReadOptions


def as_two_columns(
    source: Path, options: ReadOptions, folder: Path, notes: list[str]
) -> tuple[Path, ReadOptions]:
    """If the rows do differ in width, a copy with the same lines in which all after the id is one field."""
    options, skipped = replace(options, no_header=True), options.skip_lines or 0

    def rows() -> Iterator[str]:
        return filter(str.strip, islice(_lines(source), skipped, None))

    if options.separator is not None:
        separator = named_separator(options.separator)
    else:
        first = next(rows(), "")
        found = re.search(f"[{''.join(SEPARATORS)}]", first) or re.search(" ", first)
        separator = found[0] if found else ","
    widths = (re.sub(r'"[^"]*"', "", row).count(separator) for row in rows())
    width = next(widths, 0)
    if all(other == width for other in widths):
        return source, replace(options, separator=separator) if separator == " " else options
    target = folder / "as_two_columns"
    with target.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, delimiter=separator, quoting=csv.QUOTE_ALL)
        for line in _lines(source):
            writer.writerow([line] if options.no_id else line.partition(separator)[::2])
    notes.append("The rows differ in width, so all that follows the id is stored as one column of text.")
    column = "column_1" if options.no_id else "column_2"
    return target, replace(options, separator=separator, text_columns=(column,))


def _lines(source: Path) -> Iterator[str]:
    with source.open(encoding="utf-8-sig") as file:
        for number, line in enumerate(iter(lambda: file.readline(LINE_BYTES_MAX), ""), 1):
            if len(line) >= LINE_BYTES_MAX:
                raise line_too_long(number)
            yield line.rstrip("\n")
