"""Keeps names that come from a party's data out of the reasons for which built-in components fail.

A component quotes every name with `!r`, and needs to do no more. Figures about the data, such as counts, it prints
to the log and leaves out of the reason.
"""

import re
from collections.abc import Iterator, Mapping
from typing import Any

WITHHELD = "(named in this party's log)"
# A string as `repr` writes it. An apostrophe follows a word or a closing mark, and opens none.
_QUOTED = re.compile(r"""(?<![\w`)\]])(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")""")
_SEVERAL = re.compile(rf"{re.escape(WITHHELD)}(?:, {re.escape(WITHHELD)})+")


def quoting_only(known: Any, reason: str) -> str:
    """The reason without the quoted strings that are nowhere in `known`. It does not say how many there were."""
    allowed = set(map(repr, _strings(known)))
    return _SEVERAL.sub(WITHHELD, _QUOTED.sub(lambda m: m[0] if m[0] in allowed else WITHHELD, reason))


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping):
        yield from _strings(list(value.items()))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _strings(item)
