"""Walks the CLI's commands."""

from fedsched.cli import fedsched


def commands(command=fedsched, path=()):
    yield path, command
    for name, child in getattr(command, "commands", {}).items():
        yield from commands(child, (*path, name))
