"""Limits what a package may hold. The client checks it before it packs a folder, and every server again."""

from fedsched.core.errors import TooLarge

BYTES_MAX = 10 << 20  # Of the files together. In base64, that fits one request.
FILES_MAX = 2000
# What tools leave in a folder, and act on when they find it there. These are never sent, installed or run.
LEFT_OUT = {".git", ".venv", "__pycache__", ".mypy_cache", ".pytest_cache", ".ruff_cache"}


def too_large() -> TooLarge:
    return TooLarge(
        f"The package is too large: the limit is {BYTES_MAX >> 20} MiB in {FILES_MAX} files.",
        "Keep data and weights out of its folder, and open them to it with --read.",
    )
