"""Writes one sheet of an xlsx workbook as CSV, so that it is read by the same rules."""

import csv
import datetime
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import openpyxl

from fedsched.core.errors import Invalid, TooLarge, suggest
from fedsched.table_files.options import ReadOptions
from fedsched.table_files.wording import listed, shown, too_large

# openpyxl streams the sheets, but holds the other parts (chiefly the shared strings) in memory.
HELD_BYTES_MAX = 64 << 20
SHEET_ROWS_MAX = 1 << 20  # Excel's own limit.
FORMULA = rb'<c r="(\w+)"(?![^>]*t="str")[^>]*><f[^>]*(?:/>|>[^<]*</f>)(?:<v ?/>|<v>%s</v>)?</c>'
ESCAPED_CONTROL = re.compile(r"_x(?!0000)(00[01][0-9A-Fa-f])_")
# openpyxl has no error of its own for a damaged file: these come from its parsers.
DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, LookupError, ValueError, TypeError, SyntaxError)


def sheet_as_csv(source: Path, options: ReadOptions, folder: Path, max_bytes: int, notes: list[str]) -> Path:
    ragged, target = folder / "ragged", folder / "sheet"
    width = rows = size = 0
    with ragged.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        for cells in _rows(source, options, max_bytes, notes):
            size += writer.writerow(cells)
            width, rows = max(width, len(cells)), rows + 1
            if size + width * rows > max_bytes:
                raise too_large(max_bytes)
            if rows > SHEET_ROWS_MAX:
                raise TooLarge("The sheet has more rows than Excel allows.", "Save it as CSV or Parquet.")
    with ragged.open(encoding="utf-8", newline="") as file:  # noqa: SIM117
        with target.open("w", encoding="utf-8", newline="") as padded:
            csv.writer(padded).writerows(cells + [""] * (width - len(cells)) for cells in csv.reader(file))
    return target


def _rows(source: Path, options: ReadOptions, max_bytes: int, notes: list[str]) -> Iterator[list[str]]:
    decimal = options.decimal or {",": ".", ".": ","}.get(options.thousands or "")
    try:
        with zipfile.ZipFile(source) as archive, source.open("rb") as file:
            _check_archive(archive, max_bytes)
            with closing(openpyxl.load_workbook(file, read_only=True, data_only=True)) as book:
                sheet = _choose(book.worksheets, options.sheet, notes)
                _check_formulas(archive, sheet._worksheet_path)
                for row in sheet.iter_rows():
                    cells = [_text(cell, decimal) for cell in row]
                    while cells and not cells[-1]:
                        cells.pop()
                    yield cells
    except DAMAGE:
        raise Invalid("The workbook is damaged or cut short.", "Save it again, as xlsx or CSV.") from None


def _check_archive(archive: zipfile.ZipFile, max_bytes: int) -> None:
    parts = archive.infolist()  # zipfile never unpacks more than the size that a part declares.
    if not any(part.filename == "xl/workbook.xml" for part in parts):
        raise Invalid(
            "The file is a zip archive, but not an xlsx workbook.", "Unpack it, or save it as xlsx or CSV."
        )
    if sum(part.file_size for part in parts) > max_bytes:
        raise too_large(max_bytes)
    held = (part for part in parts if not part.filename.startswith(("xl/worksheets/", "xl/media/")))
    if sum(part.file_size for part in held) > HELD_BYTES_MAX:
        raise TooLarge(
            f"The workbook's text and styles unpack to more than {HELD_BYTES_MAX >> 20} MB.",
            "Save the sheet as CSV.",
        )


def _choose(sheets: list[Any], name: str | None, notes: list[str]) -> Any:
    for sheet in sheets:
        sheet.reset_dimensions()  # Some programs declare a wrong size, which would cut rows off.
    if name is not None:
        by_title = {sheet.title: sheet for sheet in sheets}
        if name not in by_title:
            raise Invalid(f"The workbook has no sheet {shown(name)}.", suggest(name, by_title, "sheets"))
        return by_title[name]
    filled = [s for s in sheets if any(v is not None for row in s.iter_rows(values_only=True) for v in row)]
    if not filled:
        raise Invalid("The workbook is empty.", "Check that it is the file you meant.")
    chosen = next((sheet for sheet in filled if sheet.sheet_state == "visible"), filled[0])
    if larger := [s.title for s in filled if s.sheet_state == "visible" and _size(s) > 2 * _size(chosen)]:
        raise Invalid(
            f"The first sheet, {shown(chosen.title)}, holds much less than {listed(larger)}, so it may be a cover.",
            "Name the table's sheet with --sheet.",
        )
    if others := [sheet.title for sheet in filled if sheet is not chosen]:
        notes.append(f"Read sheet {shown(chosen.title)} and not {listed(others)}; --sheet names another.")
    return chosen


def _size(sheet: Any) -> int:
    return sum(value is not None for row in sheet.iter_rows(max_row=50, values_only=True) for value in row)


def _check_formulas(archive: zipfile.ZipFile, part: str) -> None:
    """A formula that no spreadsheet has calculated would pass for an empty cell, or for 0."""
    # Libraries such as XlsxWriter store 0 as every result, and ask the spreadsheet to calculate on loading.
    pending = re.search(rb'fullCalcOnLoad="(1|true)"', archive.read("xl/workbook.xml"))
    uncalculated = re.compile(FORMULA % (b"0?" if pending else b""))
    with archive.open(part) as xml:
        tail = b""
        while chunk := xml.read(1 << 20):
            if b"<f" in tail + chunk and (match := uncalculated.search(tail + chunk)):
                raise Invalid(
                    f"Cell {match[1].decode()} holds a formula that was never calculated.",
                    "Open the workbook in a spreadsheet and save it again.",
                )
            tail = chunk[-16384:]


def _text(cell: Any, decimal: str | None) -> str:
    value = cell.value
    if value is None:
        return ""
    if isinstance(value, str) and not decimal and re.fullmatch(r"-?[1-9]\d{0,2}\.\d{3}", value):
        raise Invalid(
            f"The text {value!r} in cell {cell.coordinate} is ambiguous: "
            "'.' could mark decimals or thousands.",
            "Name the decimal mark with --decimal ',' or --decimal '.'.",
        )
    if isinstance(value, str):
        return ESCAPED_CONTROL.sub(lambda match: chr(int(match[1], 16)), value)
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return value.date().isoformat()
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        value = int(value)
    if isinstance(value, int) and re.fullmatch("00+", cell.number_format or ""):
        return str(value).zfill(len(cell.number_format))  # The cell shows 007 and holds 7.
    return str(value).replace(".", decimal or ".") if isinstance(value, float) else str(value)
