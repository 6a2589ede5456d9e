"""The options and the result of reading a file. It imports no Arrow, so the command line can use it."""

from dataclasses import dataclass

from fedsched.core.errors import Invalid

ID_KEY = b"fedsched.id"  # The key of a stored table's schema metadata that names its id column.
NUMBERED_KEY = b"fedsched.numbered"  # Names the id column too, if `--no-id` made it up.
WRITTEN_IDS_KEY = b"fedsched.written_ids"  # In a batch's own metadata: its ids before `--id-format`, as JSON.
THOUSANDS = (",", ".", "'", " ")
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
    id_format: str | None = None
    duplicates: str | None = None
    thousands: str | None = None
    totals: str | None = None
    first_is_id: bool = False  # FATE's rule, even where another column is named `id`.

    def check(self) -> None:
        for name, choices in (
            ("decimal", (".", ",")),
            ("thousands", THOUSANDS),
            ("duplicates", ("first", "last")),
            ("totals", ("drop", "keep")),
        ):
            if (value := getattr(self, name)) not in (None, *choices):
                raise Invalid(f"--{name} cannot be {value!r}.", f"Give {' or '.join(map(repr, choices))}.")
        if self.thousands and self.thousands == self.decimal:
            raise Invalid("--thousands and --decimal name the same mark.", "Give each its own.")
        for name in ("id_column", "id_format", "duplicates"):
            if self.no_id and getattr(self, name) is not None:
                flag = name.replace("_", "-")
                raise Invalid(f"--{flag} and --no-id contradict each other.", "Give only one of them.")
        if (self.skip_lines or 0) < 0:
            raise Invalid("--skip-lines cannot be negative.", "Give the number of lines above the header.")

    def id_among(self, names: list[str]) -> str | None:
        """The column that holds the ids: the one asked for, else one named `id` in any case, else the first."""
        if self.no_id or self.id_column is not None:
            return self.id_column
        named = ["id"] if "id" in names else [name for name in names if name.lower() == "id"]
        return next(iter(names if self.first_is_id else named + names), None)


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
