"""Makes text from users and partners safe to print on a terminal."""

import re

# Control characters but for tab and line feed, direction overrides and lone surrogates.
_UNSAFE = r"\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff"


def printable(text: str, *, lines: bool = False) -> str:
    """The text with whatever a terminal would obey spelt out. `lines` keeps line ends and tabs."""
    if lines:
        text = text.replace("\r\n", "\n")
    pattern = f"[{_UNSAFE}]" if lines else rf"[\t\n{_UNSAFE}]"
    return re.sub(pattern, lambda match: match[0].encode("unicode_escape").decode(), text)
