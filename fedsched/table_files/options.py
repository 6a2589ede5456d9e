"""The options and the result of reading a file. It imports no Arrow, so the command line can use it."""

from dataclasses import dataclass

ID_KEY = b"fedsched.id"  # The key of a stored table's schema metadata that names its id column.
MAX_BYTES = 64 * 10**9


@dataclass(frozen=True)
class ReadOptions:
    """The flags of `table upload`. What is None is worked out from the file."""

    id_column: str | None = None
    no_id: bool = False
    no_header: bool = False
    ragged: bool = False
    separator: str | None = None
    encoding: str | None = None
    decimal: str | None = None
    sheet: str | None = None
    skip_lines: int | None = None
    text_columns: tuple[str, ...] = ()


@dataclass(frozen=True)
class ReadResult:
    """How a file was read. `notes` holds everything that was skipped, guessed or left as text."""

    rows: int
    columns: list[dict[str, str]]  # Each has a "name" and an Arrow "type".
    id_column: str
    format: str
    separator: str | None
    encoding: str | None
    notes: list[str]
