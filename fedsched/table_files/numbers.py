"""Decides whether a column of text holds numbers, from every one of its values.

Each Arrow call has a fixed cost, so a batch's columns are laid end to end and judged together.
"""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from decimal import Decimal
from typing import NamedTuple

import numpy as np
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
AMOUNT = r"\d[\d.,' \x{a0}\x{202f}]*"
COUNTED_VALUES = 10_000


Place = tuple[int, str]  # A row, and its value.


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


class Notation(NamedTuple):
    """A decimal mark, and the characters that may group thousands."""

    mark: str
    groups: str

    def ungrouped(self, values: pa.Array) -> pa.Array:
        group = f"[{self.groups}]".replace(" ", " \xa0\u202f\u2009").replace("'", "'’")
        lead = rf"[1-9]\d{{0,2}}(?:{group}\d{{3}})+" + r"|[1-9]\d?(?:,\d\d)+,\d{3}" * ("," in self.groups)
        grouped = _matches(values, rf"[-−]?(?:{lead})(?:[{self.mark}]\d*)?")
        return (
            pc.if_else(grouped, pc.replace_substring_regex(values, group, ""), values)
            if grouped.true_count
            else values
        )

    def respelled(self, values: pa.Array) -> pa.Array:
        """With a decimal point and an ASCII minus."""
        values = pc.replace_substring(values, "−", "-")
        if self.mark == ",":  # A point is then no part of a number, and must not pass for one.
            values = pc.replace_substring(pc.replace_substring(values, ".", "_"), ",", ".")
        return values


@dataclass
class NumberSurvey:
    """What a column's values have shown so far under one notation."""

    notation: Notation
    plain: bool = True  # Whether Arrow can cast every value as it stands.
    whole: bool = True
    boolean: bool = True
    accounting: bool = False  # Whether a negative is written (5) or 5-.
    counted: int = 0
    number_like: int = 0
    obstacle: Place | None = None  # What keeps the column from being numbers.
    beyond_float: Place | None = None
    grouped: Place | None = None  # The first value with a thousands separator.
    missing_words: set[str] = field(default_factory=set)

    @property
    def type(self) -> pa.DataType:
        if not self.counted:
            return pa.string() if self.missing_words else pa.float64()
        if self.obstacle:
            return pa.bool_() if self.boolean else pa.string()
        return pa.int64() if self.whole else pa.float64()

    @property
    def settled(self) -> bool:
        return bool(self.obstacle) and not self.boolean and self.counted >= COUNTED_VALUES


def add_values(surveys: list[NumberSurvey], columns: list[pa.Array], first_row: int) -> None:
    """Adds a batch's columns to their surveys, which share a notation."""
    if rest := _add_plain(surveys, pa.concat_arrays(columns)):
        _add_any([surveys[i] for i in rest], pa.concat_arrays([columns[i] for i in rest]), first_row)
    for survey in surveys:
        survey.obstacle = survey.obstacle or (None if survey.whole else survey.beyond_float)


def parsed(cells: pa.Array, kind: pa.DataType, notation: Notation | None) -> pa.Array:
    """Text as `kind`. Plain values need no notation."""
    if notation:
        return pc.utf8_ltrim(notation.respelled(notation.ungrouped(_present(cells))), "+").cast(kind)
    empty = pc.equal(cells, "")
    return (pc.if_else(empty, None, cells) if empty.true_count else cells).cast(kind)


def _negatives(trimmed: pa.Array) -> pa.Array:
    return pc.or_(pc.ends_with(trimmed, ")"), pc.ends_with(trimmed, "-"))


def _present(cells: pa.Array) -> pa.Array:
    """Null where missing; else trimmed, with ASCII digits, and with a minus in front where an accountant meant one."""
    trimmed = pc.utf8_trim_whitespace(cells)
    if pc.string_is_ascii(trimmed).false_count:
        wide = pc.match_substring_regex(trimmed, "[０-９]")
        trimmed = pc.if_else(wide, pc.utf8_normalize(pc.if_else(wide, trimmed, ""), "NFKC"), trimmed)
    if _negatives(trimmed).true_count:
        trimmed = pc.replace_substring_regex(trimmed, rf"^(?:\(({AMOUNT})\)|({AMOUNT})-)$", r"-\1\2")
    return pc.if_else(pc.is_in(trimmed, pa.array(MISSING)), None, trimmed)


def _add_plain(surveys: list[NumberSurvey], cells: pa.Array) -> list[int]:
    """Returns the positions of the columns that are not plain."""
    # One long match is many times quicker than many short ones. No UTF-8 text holds the joining byte.
    starts = np.arange(0, len(cells) + 1, len(cells) // len(surveys))
    joined = pc.binary_join(pa.ListArray.from_arrays(starts, cells.cast(pa.binary())), pa.scalar(b"\xff"))
    whole, real = (
        _matches(joined, rf"(?:{p})?(?:\xff(?:{p})?)*").to_pylist() for p in (PLAIN_WHOLE, PLAIN_REAL)
    )
    lengths = pc.binary_length(cells).to_numpy().reshape(len(surveys), -1)
    long = pc.match_substring_regex(joined, OVER_17_DIGITS).to_pylist() if lengths.max() > 18 else None
    rest = []
    for index, (survey, count) in enumerate(
        zip(surveys, np.count_nonzero(lengths, axis=1).tolist(), strict=True)
    ):
        fits = whole[index] or (real[index] and survey.notation.mark == "." and not (long and long[index]))
        if survey.obstacle or not fits:
            rest.append(index)
            continue
        survey.whole &= whole[index]
        survey.boolean &= not count
        survey.counted += count
        survey.number_like += count
    return rest


def _add_any(surveys: list[NumberSurvey], cells: pa.Array, first_row: int) -> None:
    rows, notation = len(cells) // len(surveys), surveys[0].notation

    def by_column(mask: pa.Array) -> np.ndarray:
        return np.reshape(mask.fill_null(False).to_numpy(zero_copy_only=False), (-1, rows))

    def first(index: int, mask: np.ndarray, fits: Callable[[str], bool] = lambda _: False) -> Place | None:
        found = (int(row) for row in mask[index].nonzero()[0])
        row = next((row for row in found if not fits(str(values[index * rows + row]))), None)
        return None if row is None else (first_row + row, str(cells[index * rows + row]))

    present = _present(cells)
    ungrouped = notation.ungrouped(present)
    values = notation.respelled(ungrouped)
    filled, grouped = by_column(present.is_valid()), by_column(pc.not_equal(ungrouped, present))
    worded = ~filled & by_column(pc.not_equal(cells, ""))
    negatives = filled & by_column(_negatives(pc.utf8_trim_whitespace(cells)))
    truths = by_column(pc.is_in(pc.ascii_lower(present), pa.array(["true", "false"])))
    like, doubtful = (
        by_column(pc.match_substring_regex(*pair)) for pair in ((present, NUMBER_LIKE), (values, DOUBTFUL))
    )
    unreal, broken = (by_column(pc.invert(_matches(values, pattern))) for pattern in (REAL, WHOLE))
    for index, survey in enumerate(surveys):
        survey.plain = False
        if len(words := worded[index].nonzero()[0]):
            survey.missing_words |= {
                w.strip() for w in cells.take(words + index * rows).unique().to_pylist()
            } - {""}
        survey.counted += (count := int(filled[index].sum()))
        survey.boolean &= int(truths[index].sum()) == count
        survey.number_like += int(like[index].sum())
        survey.obstacle = survey.obstacle or first(index, unreal)
        if not survey.obstacle:
            survey.accounting |= bool(negatives[index].any())
            survey.whole &= not broken[index].any()
            survey.grouped = survey.grouped or first(index, grouped)
            survey.obstacle = first(index, doubtful, _fits_int64) if survey.whole else None
            survey.beyond_float = survey.beyond_float or first(index, doubtful, _fits_float64)
