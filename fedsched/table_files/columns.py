"""Gives the columns of a text table their names and types."""

import re
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from fedsched.core.errors import Invalid
from fedsched.table_files.batches import check_columns
from fedsched.table_files.delimited import DelimitedFile
from fedsched.table_files.layout import Layout
from fedsched.table_files.numbers import NumberSurvey
from fedsched.table_files.options import ReadOptions
from fedsched.table_files.wording import counted, listed, shown

MARKED = re.compile(r"-?[1-9]\d{0,2}([.,'\s]\d{3})+([.,]\d+)?|-?\d+,\d+")
TOTAL = re.compile(r"(grand )?totals?|sum|summe|gesamt|合计|总计", re.IGNORECASE)
EXPLAINED_COLUMNS_MAX = 5  # Finding a value's line reads the file up to it.


@dataclass(frozen=True)
class Column:
    """A text file's column: its position, its name, and how its numbers are parsed."""

    position: int
    name: str
    numbers: NumberSurvey | None  # None for text.

    @property
    def field(self) -> pa.Field:
        return pa.field(self.name, self.numbers.type if self.numbers else pa.string())

    def convert(self, batch: pa.RecordBatch) -> pa.Array:
        values = batch.column(self.position)
        return (
            self.numbers.convert(values) if self.numbers else pc.if_else(pc.equal(values, ""), None, values)
        )


def survey_columns(
    text: DelimitedFile, layout: Layout, options: ReadOptions, notes: list[str]
) -> list[Column]:
    """Reads the whole file, because its last value can change a column's type."""
    names = _names(layout.header, options)
    check_columns(names, options)
    marks = options.decimal or ("." if layout.separator == "," else ".,")
    surveys = {
        position: [NumberSurvey(mark, grouped=bool(options.decimal)) for mark in marks]
        for position, name in enumerate(names)
        if name not in (options.id_column, *options.text_columns)
    }
    unnamed = [] if options.no_header else [p for p, name in enumerate(layout.header) if not name]
    unused = set(unnamed)
    first_is_id = options.id_column is None and not options.no_id
    if first_is_id and 0 not in unused:
        surveys.pop(0, None)
    rows, last_label = 0, ""
    for batch in text.batches():
        for position, by_mark in surveys.items():
            for survey in by_mark:
                survey.add(batch.column(position), rows)
        unused = {p for p in unused if not pc.not_equal(pc.utf8_trim_whitespace(batch[p]), "").true_count}
        rows += batch.num_rows
        last_label = batch[0][-1].as_py()
    kept = [position for position in range(len(names)) if position not in unused]
    if first_is_id and kept:
        surveys.pop(kept[0], None)
    surveys = {position: by_mark for position, by_mark in surveys.items() if position not in unused}

    if text.empty_rows:
        notes.append(f"Skipped {counted(text.empty_rows, 'empty row')}.")
    if TOTAL.fullmatch(last_label.strip(" :")):
        notes.append(f"The last row, {shown(last_label)}, is stored as data. If it holds totals, remove it.")
    if unused:
        notes.append(f"Skipped {counted(len(unused), 'column')} with no name and no values.")
    if named := [names[position] for position in unnamed if position not in unused]:
        notes.append(f"Columns with no name in the header were named {listed(named)}.")
    chosen = {p: min(by_mark, key=_rank) for p, by_mark in surveys.items()}
    by_name = {names[position]: survey for position, survey in chosen.items()}
    if not options.decimal and layout.separator != ",":
        _check_marks(by_name, text, layout.separator)
    notes += _explain(by_name, text, options)
    numeric = {position: survey for position, survey in chosen.items() if survey.type != pa.string()}
    return [Column(position, names[position], numeric.get(position)) for position in kept]


def _rank(survey: NumberSurvey) -> float:
    """Sorts first a decimal mark that fits every value, then the one that fitted the most rows."""
    return -survey.obstacle[0] if survey.obstacle else float("-inf")


def _names(header: list[str], options: ReadOptions) -> list[str]:
    names = list(header)
    if options.no_header and not options.no_id and options.id_column in (None, "id"):
        names[0] = "id"
    for position, name in enumerate(names):
        if not name:
            names[position] = f"column_{position + 1}"
            while names[position] in header:
                names[position] += "_"
    return names


def _check_marks(surveys: dict[str, NumberSurvey], text: DelimitedFile, separator: str) -> None:
    """Refuses 1,500 and 1.500 where nothing else in the file shows whether they are thousands."""
    numeric = {name: survey for name, survey in surveys.items() if not survey.obstacle}
    certain = {survey.mark for survey in numeric.values() if survey.mark_is_certain}
    if not certain and separator != ";":  # Semicolons are the sign of a country with decimal commas.
        certain = {"."}
    for name, survey in numeric.items():
        if survey.unclear and not survey.mark_is_certain and certain != {survey.mark}:
            row, value = survey.unclear
            raise Invalid(
                f"{shown(value)} in column {shown(name)}, on {text.locate([row])}, is ambiguous: "
                f"{survey.mark!r} could mark decimals or thousands.",
                "Name the decimal mark with --decimal ',' or --decimal '.', or use --text-column.",
            )


def _explain(surveys: dict[str, NumberSurvey], text: DelimitedFile, options: ReadOptions) -> list[str]:
    notes = []
    numeric = {name: survey for name, survey in surveys.items() if survey.type != pa.string()}
    commas = [name for name, s in numeric.items() if s.mark == "," and s.type == pa.float64()]
    if commas and not options.decimal:
        notes.append(f"Read decimal commas in {listed(commas)}.")
    if words := sorted({word for survey in numeric.values() for word in survey.missing_words}):
        notes.append(f"Read {listed(words)} as missing in columns of numbers.")
    if kept := [name for name, survey in surveys.items() if name not in numeric and survey.missing_words]:
        notes.append(f"Words such as NA stay as written in columns of text: {listed(kept)}.")
    stayed = [(name, s.obstacle) for name, s in surveys.items() if s.obstacle and s.mostly_numbers]
    for name, (row, value) in stayed[:EXPLAINED_COLUMNS_MAX]:
        grouped = not options.decimal and bool(MARKED.fullmatch(value.strip()))
        notes.append(
            f"Column {shown(name)} is mostly numbers but stays text, to keep {shown(value)} on "
            f"{text.locate([row])}." + (" If that is a number, name its mark with --decimal." * grouped)
        )
    if others := [name for name, _ in stayed[EXPLAINED_COLUMNS_MAX:]]:
        notes.append(f"Also mostly numbers, but kept as text: {listed(others)}.")
    return notes
