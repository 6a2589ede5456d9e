"""Fills a small disk, and damages files."""

import pytest


def fill(disk, name="filler"):
    with (disk / name).open("ab", buffering=0) as filler, pytest.raises(OSError, match="No space"):
        while True:
            filler.write(bytes(4096))


def cut(file):
    with file.open("r+b") as stream:
        stream.truncate(file.stat().st_size // 2)


def change_a_byte(file):
    content = bytearray(file.read_bytes())
    content[len(content) // 2] ^= 1
    file.write_bytes(content)
