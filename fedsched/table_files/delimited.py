"""The rows of a UTF-8 text table, as batches of text.

Arrow's reader is quick, but knows no line numbers and forgives broken quotes. The csv module
checks the quotes, and finds the lines when something is wrong.
"""

import csv
import io
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from fedsched.core.errors import Invalid
from fedsched.table_files.batches import BATCH_BYTES, joined
from fedsched.table_files.encoding import chunks
from fedsched.table_files.layout import LINE_BYTES_MAX, Layout, is_blank, line_too_long
from fedsched.table_files.wording import counted, places, shown

TOTAL = re.compile(
    r"((grand |sub-?)?total[es]?|sum|average|mean|(gesamt)?summe|gesamt(ergebnis)?|totaal|total général|итого"
    r"|合计|总计|合計|總計)[\s:：]*(\(.*\))?",
    re.IGNORECASE,
)
BATCH_CELLS = 200_000


class DelimitedFile:
    """Reads a delimited text file's rows in batches, and maps rows back to line numbers."""

    def __init__(self, path: Path, layout: Layout, totals: str | None, *, is_sheet: bool) -> None:
        self._totals = totals
        self._path = path
        self._layout = layout
        self._is_sheet = is_sheet
        self._names = [str(index) for index in range(len(layout.header))]
        self._quoted = any(b'"' in chunk for chunk in chunks(path))
        self.empty_rows = self.total_rows = 0
        if self._quoted and not is_sheet:
            self._check()

    def batches(self) -> Iterator[pa.RecordBatch]:
        """Every row that is not empty, nor one of totals at the end. Can be called again."""
        held: list[pa.RecordBatch] = []
        rows = 0
        for batch in self._filled_batches():
            end = len(batch)
            while end and self._totals != "keep" and TOTAL.fullmatch(_label(batch, end - 1)):
                end -= 1
            if end:
                yield from held
                yield batch.slice(0, end) if end < len(batch) else batch
                held = []
            held += [batch.slice(end)] if end < len(batch) else []
            rows += len(batch)
        self.total_rows = sum(map(len, held))
        if held and not self._totals:
            raise Invalid(
                f"The row {shown(_label(held[0], 0))}, on {self.locate([rows - self.total_rows])}, looks like totals.",
                "Leave it out with --totals drop, or store it as data with --totals keep.",
            )

    def _filled_batches(self) -> Iterator[pa.RecordBatch]:
        self.empty_rows = 0
        for batch in self._all_batches():
            blank = pc.equal(pc.utf8_trim_whitespace(batch.column(0)), "")
            for position in range(1, batch.num_columns):
                if not blank.true_count:
                    break
                blank = pc.and_(blank, pc.equal(pc.utf8_trim_whitespace(batch[position]), ""))
            self.empty_rows += blank.true_count
            if blank.false_count:
                yield batch.filter(pc.invert(blank)) if blank.true_count else batch

    def locate(self, rows: list[int]) -> str:
        before = self._layout.lines_before_data
        if self._is_sheet:  # One row of a sheet can take several lines.
            with self._path.open(encoding="utf-8", newline="") as file:
                before = sum(1 for _ in csv.reader(islice(file, before)))
        numbers = (
            before + position if self._is_sheet else line
            for position, (line, cells) in enumerate(self._records(), 1)
            if not is_blank(cells)
        )
        found = [number for row, number in enumerate(islice(numbers, max(rows) + 1)) if row in rows]
        return places("row" if self._is_sheet else "line", found)

    def _all_batches(self) -> Iterator[pa.RecordBatch]:
        done = 0
        if not self._layout.spaced:  # Arrow cannot skip spaces before a quote.
            with suppress(pa.ArrowInvalid):
                for batch in self._arrow_batches():
                    done += batch.num_rows
                    yield batch
                return
        # If this finds nothing wrong, Arrow met an empty row of another width, such as a line of spaces.
        self._check()
        width = len(self._names)
        rows, size = [], 0
        for _, cells in islice(self._records(), done, None):
            rows.append(cells if len(cells) == width else [""] * width)
            size += sum(map(len, cells))
            if size >= BATCH_BYTES or len(rows) * width >= BATCH_CELLS:
                yield self._batch(rows)
                rows, size = [], 0
        if rows:
            yield self._batch(rows)

    def _batch(self, rows: list[list[str]]) -> pa.RecordBatch:
        return pa.record_batch([pa.array(c, pa.string()) for c in zip(*rows, strict=True)], self._names)

    def _arrow_batches(self) -> Iterator[pa.RecordBatch]:
        # Not closed here: Arrow reads ahead on its own thread, and closes the file when that is done.
        file = pa.OSFile(str(self._path))
        file.seek(self._layout.bytes_before_data)
        # Arrow reads some 32 blocks ahead, so blocks are small. But each costs time for every column.
        block_bytes = min(max(LINE_BYTES_MAX, 1024 * len(self._names)), BATCH_BYTES // 2)
        reader = pyarrow.csv.open_csv(
            file,
            pyarrow.csv.ReadOptions(column_names=self._names, block_size=block_bytes, use_threads=False),
            pyarrow.csv.ParseOptions(
                delimiter=self._layout.separator, newlines_in_values=self._quoted, ignore_empty_lines=False
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(self._names, pa.string()), check_utf8=False
            ),
        )
        return joined(reader)

    def _records(self) -> Iterator[tuple[int, list[str]]]:
        """Each row below the header, with the line that it starts on."""
        first = line = self._layout.lines_before_data + 1
        row_length = 0

        def lines(text: io.TextIOWrapper) -> Iterator[str]:
            nonlocal row_length
            while content := text.readline(LINE_BYTES_MAX):
                if len(content) >= LINE_BYTES_MAX:
                    raise line_too_long(line)
                row_length += len(content)
                yield content

        with self._path.open("rb") as file:
            file.seek(self._layout.bytes_before_data)
            text = io.TextIOWrapper(file, "utf-8", newline="")
            reader = csv.reader(
                lines(text),
                delimiter=self._layout.separator,
                skipinitialspace=self._layout.spaced,
                strict=True,
            )
            try:
                for cells in reader:
                    yield line, cells
                    line, row_length = first + reader.line_num, 0
            except csv.Error:
                if row_length >= LINE_BYTES_MAX:
                    raise line_too_long(line) from None
                raise Invalid(
                    f"A quote in the row on line {line} is never closed, or has text after it.",
                    'Put the whole value in quotes, and double each quote inside it: "5"" disk".',
                ) from None

    def _check(self) -> None:
        width = len(self._names)
        bad = (
            (line, len(cells))
            for line, cells in self._records()
            if len(cells) != width and not is_blank(cells)
        )
        if examples := list(islice(bad, 3)):
            total = len(examples) + sum(1 for _ in bad)
            where = "; ".join(
                f"line {n} has {counted(got, 'field')}, {width} expected" for n, got in examples
            )
            raise Invalid(
                f"Rows differ in width: {where}. {counted(total, 'line')} "
                f"{'is' if total == 1 else 'are'} bad in all.",
                f"Mend them, quoting any value that holds {self._layout.separator!r}. If that is not the "
                "separator, use --separator; if a title stands above the header, use --skip-lines. "
                "For rows that list tags, use --ragged.",
            )


def _label(batch: pa.RecordBatch, row: int) -> str:
    """The row's first cell that is not empty."""
    return next(
        filter(None, (str(batch[position][row]).strip() for position in range(batch.num_columns))), ""
    )
