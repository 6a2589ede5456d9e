"""Checks a table's ids, and rewrites them in the one spelling that `--id-format` names."""

import re
import unicodedata
from collections.abc import Callable
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from fedsched.core.errors import Invalid
from fedsched.table_files.options import ReadOptions
from fedsched.table_files.wording import ANOTHER_ID, Locate, counted, shown

ROUNDED = r"\d(?:[.,]\d+)?[eE]\+\d+"
DOUBTS = {
    r"\s.*|.*\s": "Kept the spaces around {}; a partner's ids must match exactly.",
    r"\d+[.,]0{1,2}": "Kept the decimal zero of {}, so 7.0 will not match 7; --id-format integer removes it.",
    ROUNDED: "The exponent in {} suggests that digits were lost. Export the column as text.",
}


class Ids:
    """Checks and rewrites the id column batch by batch, and says what it found."""

    def __init__(self, name: str, options: ReadOptions, locate: Locate) -> None:
        self._name, self._format, self._locate = name, options.id_format, locate
        self._respell = _speller(options) if options.id_format is not None else None
        self._doubts = dict.fromkeys(DOUBTS, 0)
        self._changed, self._example = 0, ""

    def checked(self, ids: pa.Array, first_row: int) -> pa.Array:
        if (index := pc.index(pc.utf8_trim_whitespace(ids.fill_null("")), "").as_py()) >= 0:
            raise Invalid(
                f"The id column {shown(self._name)} is empty on {self._locate([first_row + index])}.",
                f"Fill it in or remove the row, {ANOTHER_ID}",
            )
        if self._respell is None:
            if pc.match_substring_regex(ids, f"^(?:{'|'.join(DOUBTS)})$").true_count:
                for pattern in DOUBTS:
                    self._doubts[pattern] += pc.match_substring_regex(ids, f"^(?:{pattern})$").true_count
            return ids
        spelled = []
        for row, written in enumerate(ids.to_pylist(), first_row):
            text = unicodedata.normalize("NFKC", written).strip()
            rounded = re.fullmatch(ROUNDED, text)
            if rounded or not (value := self._respell(text)):
                raise Invalid(
                    f"The id {shown(written)} on {self._locate([row])} does not fit --id-format {self._format}.",
                    "Its last digits may be lost: export the column as text."
                    if rounded
                    else f"Correct it or remove the row, {ANOTHER_ID}",
                )
            if value != written:
                self._changed += 1
                self._example = self._example or f"{shown(written)} to {shown(value)}"
            spelled.append(value)
        return pa.array(spelled, pa.string())

    def notes(self) -> list[str]:
        if self._changed:
            return [f"Rewrote {counted(self._changed, 'id')} as {self._format}, such as {self._example}."]
        return [DOUBTS[pattern].format(counted(n, "id")) for pattern, n in self._doubts.items() if n]


def _speller(options: ReadOptions) -> Callable[[str], str | None]:
    kind, _, region = (options.id_format or "").partition(":")
    if options.id_format == "integer":
        return partial(_integer, thousands=options.thousands or "")
    if options.id_format == "email":
        return _email
    import phonenumbers as phones

    if kind != "phone" or region.upper() not in phones.SUPPORTED_REGIONS:
        raise Invalid(
            f"--id-format {shown(options.id_format or '')} is not known.",
            "Give integer, email, or phone:REGION with the country of numbers that name none, like phone:GB.",
        )

    def phone(text: str) -> str | None:
        try:
            number = phones.parse(re.sub(r"^(\d+)[.,]0$", r"\1", text), region.upper())
        except phones.NumberParseException:
            return None
        whole = phones.is_possible_number_with_reason(number) == phones.ValidationResult.IS_POSSIBLE
        # The library would dial letters as on a keypad, and drop an extension.
        plain = not number.extension and not re.search("[a-z]", text.lower().removeprefix("tel"))
        return phones.format_number(number, phones.PhoneNumberFormat.E164) if whole and plain else None

    return phone


def _integer(text: str, thousands: str) -> str | None:
    # Three zeros after a mark could be thousands.
    match = re.fullmatch(r"(?:\+|(-))?0*([0-9]+)(?:[.,](?!000$)0+)?", text.replace(thousands, ""))
    return (match[1] or "") + match[2] if match else None


def _email(text: str) -> str | None:
    match = re.fullmatch(r"(?:[^<>@]*<|mailto:)?([^\s@<>,;]+@[^\s@<>,;]+)>?", text.lower())
    return match[1] if match else None
