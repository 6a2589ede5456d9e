"""Gives the columns of a text table their names and types."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from fedsched.core.errors import Invalid
from fedsched.table_files.batches import by_position, check_columns
from fedsched.table_files.delimited import DelimitedFile
from fedsched.table_files.layout import Layout
from fedsched.table_files.numbers import Notation, NumberSurvey, add_values, parsed
from fedsched.table_files.options import THOUSANDS, ReadOptions
from fedsched.table_files.plain import as_plain, plain_type
from fedsched.table_files.wording import Locate, counted, listed, shown

FIRST_ROWS = 8  # They usually rule out one decimal mark, which spares trying it on a whole batch.
EXPLAINED_COLUMNS_MAX = 5  # Finding a value's line reads the file up to it.


@dataclass(frozen=True)
class Column:
    """A text file's column: its position, its name and type, and the notation of values that are not plain."""

    position: int
    field: pa.Field
    notation: Notation | None = None


def converted(batch: pa.RecordBatch, columns: list[Column], schema: pa.Schema) -> pa.RecordBatch:
    alike = defaultdict(list)
    for column in columns:
        alike[column.field.type.id, column.notation].append(column)
    arrays, rows = dict[int, pa.Array](), len(batch)
    for (_, notation), group in alike.items():
        cells = parsed(
            pa.concat_arrays([batch.column(c.position) for c in group]), group[0].field.type, notation
        )
        arrays |= {column.position: cells.slice(n * rows, rows) for n, column in enumerate(group)}
    return pa.record_batch([arrays[column.position] for column in columns], schema=schema)


def survey_columns(
    text: DelimitedFile, layout: Layout, options: ReadOptions, notes: list[str]
) -> list[Column]:
    """Reads the whole file, because its last value can change a column's type."""
    names = _names(layout.header, options)
    check_columns(names, options)
    notations = _notations(options)
    surveys = {position: [NumberSurvey(notation) for notation in notations] for position in range(len(names))}
    unnamed = [] if options.no_header else [p for p, name in enumerate(layout.header) if not name]
    for name in {options.id_among(names) if not unnamed else None, *options.text_columns} & {*names}:
        del surveys[names.index(name or "")]
    unused, rows = set(unnamed), 0
    for batch in text.batches():
        for part in [batch] if rows else filter(len, (batch[:FIRST_ROWS], batch[FIRST_ROWS:])):
            _add_batch(surveys, part, rows)
            rows += len(part)
        unused = {p for p in unused if not pc.not_equal(pc.utf8_trim_whitespace(batch[p]), "").true_count}
    kept = [position for position in range(len(names)) if position not in unused]
    id_column = options.id_among([names[position] for position in kept])

    if text.empty_rows:
        notes.append(f"Skipped {counted(text.empty_rows, 'empty row')}.")
    if text.total_rows:
        notes.append(f"Dropped {counted(text.total_rows, 'row')} of totals.")
    if unused:
        notes.append(f"Skipped {counted(len(unused), 'column')} with no name and no values.")
    if (
        0 in unnamed
        and 0 in surveys
        and id_column != names[0]
        and surveys[0][0].type == pa.int64()
        and kept[1:]
    ):
        notes.append(
            "Skipped the first column, which has no name and holds row numbers, as pandas and R write."
        )
        kept.remove(0)
    if named := [names[position] for position in unnamed if position in kept]:
        notes.append(f"Columns with no name in the header were named {listed(named)}.")
    candidates = {names[p]: surveys[p] for p in kept if p in surveys and names[p] != id_column}
    chosen = _choose(candidates, options, layout.separator, text.locate)
    notes += _explain(chosen, text.locate, options)
    columns = []
    for position in kept:
        survey = chosen.get(names[position])
        kind = survey.type if survey else pa.string()
        notation = survey.notation if survey and not survey.plain and kind != pa.string() else None
        columns.append(Column(position, pa.field(names[position], kind), notation))
    return columns


def _notations(options: ReadOptions) -> list[Notation]:
    marks = options.decimal or ".,".replace(options.thousands or "", "")
    return [Notation(mark, options.thousands or "".join(THOUSANDS).replace(mark, "")) for mark in marks]


def _add_batch(surveys: dict[int, list[NumberSurvey]], batch: pa.RecordBatch, first_row: int) -> None:
    alike: dict[Notation, dict[int, NumberSurvey]] = defaultdict(dict)
    for position, own in surveys.items():
        for survey in own:
            if not survey.settled:
                alike[survey.notation][position] = survey
    for group in alike.values():
        add_values(list(group.values()), [batch.column(position) for position in group], first_row)
    for own in surveys.values():  # Keep the notations that fit, or else the one that fitted the most rows.
        own[:] = [s for s in own if not s.obstacle] or [max(own, key=lambda s: s.obstacle or ())]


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


def _choose(
    candidates: dict[str, list[NumberSurvey]], options: ReadOptions, separator: str, locate: Locate
) -> dict[str, NumberSurvey]:
    """Picks each column's notation, and refuses 1,500 and 1.500 where the file does not show which is meant."""
    plain = [own[0] for own in candidates.values() if len(own) == 1 and own[0].type == pa.float64()]
    marks = {survey.notation.mark for survey in plain} or ({"."} if separator == "," else set())
    grouping = options.decimal or options.thousands or any(survey.grouped for survey in plain)
    chosen = {}
    for name, own in candidates.items():
        grouped = next((survey.grouped for survey in own if survey.grouped), None)
        if grouped and len(own) > 1 and not all(survey.whole for survey in own):
            own = [s for s in own if marks == {s.notation.mark} and (grouping or not s.grouped)]
            if not own:
                raise Invalid(
                    f"{shown(grouped[1])} in column {shown(name)}, on {locate([grouped[0]])}, is ambiguous: "
                    "its mark could be for decimals or thousands.",
                    "Name the mark with --decimal or --thousands, or use --text-column.",
                )
        survey = own[0]
        if separator == "," and marks == {".", ","} and survey.notation.mark == "," and not grouped:
            continue  # Beside columns with decimal points, "1,2" is rather a list.
        chosen[name] = survey
        if survey.whole and survey.grouped and not grouping and "," not in survey.grouped[1]:
            survey.obstacle = survey.grouped  # 171 234 567 may be a telephone, and 10.100.200.250 an address.
    return chosen


def _explain(surveys: dict[str, NumberSurvey], locate: Locate, options: ReadOptions) -> list[str]:
    notes = []
    typed = {name: survey for name, survey in surveys.items() if survey.type != pa.string()}
    commas = [name for name, s in typed.items() if s.notation.mark == "," and not s.whole]
    if commas and not options.decimal:
        notes.append(f"Read decimal commas in {listed(commas)}.")
    if grouped := [name for name, survey in typed.items() if survey.grouped]:
        notes.append(f"Read thousands separators in {listed(grouped)}.")
    if negative := [name for name, survey in typed.items() if survey.accounting]:
        notes.append(f"Read values such as (5) and 5- as negative in {listed(negative)}.")
    if words := sorted({word for survey in typed.values() for word in survey.missing_words}):
        notes.append(f"Read {listed(words)} as missing in columns of numbers.")
    texts = {name: survey for name, survey in surveys.items() if name not in typed}
    if kept := [name for name, survey in texts.items() if survey.missing_words]:
        notes.append(f"Words such as NA stay as written in columns of text: {listed(kept)}.")
    stayed = [
        (name, s.obstacle) for name, s in texts.items() if s.obstacle and 2 * s.number_like >= s.counted
    ]
    for name, (row, value) in stayed[:EXPLAINED_COLUMNS_MAX]:
        hint = " If that is a number, use --thousands." * (texts[name].grouped == (row, value))
        notes.append(
            f"Column {shown(name)} is mostly numbers but stays text, to keep {shown(value)} on {locate([row])}.{hint}"
        )
    if others := [name for name, _ in stayed[EXPLAINED_COLUMNS_MAX:]]:
        notes.append(f"Also mostly numbers, but kept as text: {listed(others)}.")
    return notes


def with_numbers(
    schema: pa.Schema, batches: Iterable[pa.RecordBatch], options: ReadOptions, folder: Path, notes: list[str]
) -> tuple[pa.Schema, Iterator[pa.RecordBatch]]:
    """For `--thousands` on typed data: text columns of numbers, some of them grouped, become numbers."""
    check_columns(schema.names, options)
    kept = (options.id_among(schema.names), *options.text_columns)
    texts = [
        p
        for p, field in enumerate(schema)
        if plain_type(field.type) == pa.string() and field.name not in kept
    ]
    surveys = {n: [NumberSurvey(notation) for notation in _notations(options)] for n in range(len(texts))}

    def cells(batch: pa.RecordBatch) -> list[pa.Array]:
        return [as_plain(batch[position]).fill_null("") for position in texts]

    rows = 0
    with pa.ipc.new_stream(str(folder / "typed"), schema) as writer:
        for batch in filter(len, batches):
            _add_batch(surveys, pa.record_batch(cells(batch), names=list(map(str, texts))), rows)
            writer.write_batch(batch)
            rows += len(batch)
    candidates = {schema.field(texts[n]).name: own for n, own in surveys.items() if own[0].grouped}
    chosen = _choose(candidates, options, "", by_position)
    notes += _explain(chosen, by_position, options)
    numbers = {name: survey for name, survey in chosen.items() if not survey.obstacle}
    fields = [
        field.with_type(numbers[field.name].type) if field.name in numbers else field for field in schema
    ]

    def again() -> Iterator[pa.RecordBatch]:
        with pa.OSFile(str(folder / "typed")) as file:
            for batch in pa.ipc.open_stream(file):
                for name, survey in numbers.items():
                    values = parsed(as_plain(batch[name]), survey.type, survey.notation)
                    batch = batch.set_column(schema.names.index(name), name, values)
                yield batch

    return pa.schema(fields, schema.metadata), again()
