"""Phrases that the refusals and notes share."""

from collections.abc import Callable

from fedsched.core.errors import TooLarge

SHOWN_CHARACTERS = 60
ANOTHER_ID = "name another id column with --id-column, or number the rows with --no-id."

# Says where rows, counted from 0, stand in the user's source: "lines 2 and 4".
Locate = Callable[[list[int]], str]


def places(noun: str, numbers: list[int]) -> str:
    return f"{noun}{'s' if len(numbers) > 1 else ''} {' and '.join(map(str, numbers))}"


def shown(value: str) -> str:
    return repr(value if len(value) <= SHOWN_CHARACTERS else value[:SHOWN_CHARACTERS] + "…")


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def listed(values: list[str], limit: int = 10) -> str:
    more = f" and {len(values) - limit} more" if len(values) > limit else ""
    return ", ".join(map(shown, values[:limit])) + more


def too_large(max_bytes: int) -> TooLarge:
    return TooLarge(
        f"The file unpacks to more than the limit of {max_bytes:,} bytes.", "Split it into smaller tables."
    )
