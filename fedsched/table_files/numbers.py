"""Decides whether a column of text holds numbers, from every one of its values."""

import math
import re
from decimal import Decimal

import pyarrow as pa
import pyarrow.compute as pc

MISSING = (
    *("", "NA", "N/A", "n/a", "na", "N.A.", "n.a.", "#N/A", "#NA", "<NA>", "NaN", "nan", "NAN", "-nan"),
    *("NULL", "null", "Null", "(null)", "None", "none", "nil", "\\N", "?", "-", "--", "–", "—", "."),
)
# A plus before many digits is a telephone number.
WHOLE = r"-?(?:0|[1-9]\d*)|\+(?:0|[1-9]\d{0,5})"
REAL = (
    rf"{WHOLE}|[+-]?(?:(?:(?:0|[1-9]\d*)\.\d*|\.\d+)(?:[eE][+-]?\d+)?|(?:0|[1-9]\d*)[eE][+-]?\d+"
    r"|(?i:inf|infinity))"
)
PLAIN_WHOLE = r"-?(?:0|[1-9]\d{0,14})"
PLAIN_REAL = rf"{PLAIN_WHOLE}(?:\.\d{{1,30}})?(?:[eE][+-]?\d\d?)?"
OVER_17_DIGITS = r"[1-9](?:\.?\d){16}\.?\d*[1-9]"
# What float64 might not hold: too many digits, or an extreme size.
DOUBTFUL = rf"{OVER_17_DIGITS}|^[+-]?\d{{16}}|[eE][+-]?\d{{3}}|0{{200}}"
NUMBER_LIKE = r"^[-+(]?[$€£¥]?\s?[-+]?[.,]?\d[\d.,' \x{a0}\x{202f}]*(?:[eE][+-]?\d+)?\s?[%$€£¥)-]?$"
COUNTED_VALUES = 10_000


def _joined(column: pa.Array) -> pa.Array:
    """All values as one, since one long match is many times quicker than many short ones."""
    values = pa.ListArray.from_arrays([0, len(column)], column.cast(pa.binary()))
    return pc.binary_join(values, pa.scalar(b"\xff"))  # No UTF-8 text holds this byte.


def _all_match(joined: pa.Array, pattern: str) -> bool:
    return bool(pc.match_substring_regex(joined, rf"^(?:{pattern})?(?:\xff(?:{pattern})?)*$").true_count)


def _matches(column: pa.Array, pattern: str) -> pa.Array:
    return pc.match_substring_regex(column, f"^(?:{pattern})$")


def _fits_int64(text: str) -> bool:
    return len(text) <= 20 and -(2**63) <= int(text) < 2**63


def _fits_float64(text: str) -> bool:
    """Whether `text` is some float64, printed to as many digits as it has."""
    value = float(text)
    if not math.isfinite(value) or len(text) > 400 or re.search(r"[eE][+-]?\d{5}", text):
        return False
    if re.fullmatch(WHOLE, text):
        return abs(int(text)) <= 2**53
    exact = Decimal(text)
    digits = len("".join(map(str, exact.as_tuple().digits)).rstrip("0")) or 1
    return exact in (Decimal(repr(value)), Decimal(f"{value:.{digits - 1}e}"))


class NumberSurvey:
    """Infers a column's numeric type under one decimal mark, batch by batch, and then converts its values."""

    def __init__(self, mark: str, *, grouped: bool) -> None:
        self.mark = mark
        self._grouped = grouped  # Whether thousands separators are understood.
        self._plain = True  # Whether Arrow can cast every value as it stands.
        self._whole = True
        self._beyond_float: tuple[int, str] | None = None
        self._number_like = self._counted = 0
        self.obstacle: tuple[int, str] | None = None  # A row and its value, which keep the column text.
        self.has_numbers = False
        self.missing_words: set[str] = set()
        self.mark_is_certain = False  # A value such as 1,5, where the mark cannot be grouping thousands.
        self.unclear: tuple[int, str] | None = None  # A value such as 1,500.

    @property
    def type(self) -> pa.DataType:
        if self.obstacle or (self.missing_words and not self.has_numbers):
            return pa.string()
        return pa.int64() if self._whole and self.has_numbers else pa.float64()

    @property
    def mostly_numbers(self) -> bool:
        return self._number_like > 0 and 2 * self._number_like >= self._counted

    def add(self, column: pa.Array, first_row: int) -> None:
        if self.obstacle and self._counted >= COUNTED_VALUES:
            return
        if self.obstacle or not self._add_plain(column):
            self._add_any(column, first_row)
        if not self._whole:
            self.obstacle = self.obstacle or self._beyond_float
            if not (self.obstacle or self.mark_is_certain):
                self._weigh_mark(pc.utf8_trim_whitespace(column), first_row)

    def convert(self, column: pa.Array) -> pa.Array:
        if not self._plain:
            return pc.utf8_ltrim(self._respelled(self._present(column)), "+").cast(self.type)
        if pc.min(pc.binary_length(column)).as_py() == 0:
            column = pc.if_else(pc.equal(column, ""), None, column)
        return column.cast(self.type)

    def _add_plain(self, column: pa.Array) -> bool:
        joined = _joined(column)
        if not (self._whole and _all_match(joined, PLAIN_WHOLE)):
            if self.mark != "." or not _all_match(joined, PLAIN_REAL):
                return False
            longest = pc.max(pc.binary_length(column)).as_py()
            if longest > 18 and pc.match_substring_regex(joined, OVER_17_DIGITS).true_count:
                return False
            self._whole = False
        numbers = pc.binary_length(column).cast(pa.bool_()).true_count
        self.has_numbers |= numbers > 0
        self._number_like += numbers
        self._counted += numbers
        return True

    def _add_any(self, column: pa.Array, first_row: int) -> None:
        def first(mask: pa.Array) -> tuple[int, str] | None:
            index = pc.index(mask, True).as_py()
            return (first_row + index, column[index].as_py()) if index >= 0 else None

        def first_unfit(mask: pa.Array, *, whole: bool) -> tuple[int, str] | None:
            fits = _fits_int64 if whole else _fits_float64
            unfit = next((text for text in values.filter(mask).to_pylist() if not fits(text)), None)
            return None if unfit is None else first(pc.equal(values, unfit))

        self._plain = False
        present = self._present(column)
        words = pc.unique(pc.utf8_trim_whitespace(column.filter(present.is_null())))
        self.missing_words.update(filter(None, words.to_pylist()))
        self._counted += len(present) - present.null_count
        self._number_like += pc.match_substring_regex(present, NUMBER_LIKE).true_count
        if self.obstacle:
            return
        values = self._respelled(present)
        self.has_numbers |= values.null_count < len(values)
        self.obstacle = first(pc.invert(_matches(values, REAL)))
        if self.obstacle:
            return
        self._whole = self._whole and not _matches(values, WHOLE).false_count
        doubtful = pc.match_substring_regex(values, DOUBTFUL)
        if self._whole:
            self.obstacle = first_unfit(pc.greater(pc.binary_length(values), 18), whole=True)
        self._beyond_float = self._beyond_float or first_unfit(doubtful, whole=False)

    def _weigh_mark(self, column: pa.Array, first_row: int) -> None:
        unclear = _matches(column, rf"[+-]?[1-9]\d{{0,2}}[{self.mark}]\d{{3}}")
        marked = pc.match_substring_regex(column, rf"[{self.mark}]\d")
        self.mark_is_certain = marked.true_count > unclear.true_count
        if not self.unclear and (index := pc.index(unclear, True).as_py()) >= 0:
            self.unclear = first_row + index, column[index].as_py()

    @staticmethod
    def _present(column: pa.Array) -> pa.Array:
        trimmed = pc.utf8_trim_whitespace(column)
        return pc.if_else(pc.is_in(trimmed, pa.array(MISSING)), None, trimmed)

    def _respelled(self, values: pa.Array) -> pa.Array:
        """With a decimal point, an ASCII minus and no thousands separators."""
        values = pc.replace_substring(values, "−", "-")
        if self._grouped:
            group = rf"[{',' if self.mark == '.' else '.'}' \x{{a0}}\x{{202f}}]"
            grouped = _matches(values, rf"-?[1-9]\d{{0,2}}(?:{group}\d{{3}})+(?:[{self.mark}]\d*)?")
            if grouped.true_count:
                values = pc.if_else(grouped, pc.replace_substring_regex(values, group, ""), values)
        if self.mark == ",":  # A point is then no part of a number, and must not pass for one.
            values = pc.replace_substring(pc.replace_substring(values, ".", "_"), ",", ".")
        return values
