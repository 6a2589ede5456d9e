"""Builds the bubblewrap command that shows a package's process its own files and nothing else."""

import os
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from fedsched.core.errors import Invalid

_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64")
_SYSTEM_FILES = ("/etc/ld.so.cache", "/etc/alternatives", "/etc/localtime", "/sys/devices/system/cpu")
_APART = ("--unshare-all", "--cap-drop", "ALL", "--die-with-parent", "--hostname", "sandbox")
# These lead to other processes, and to the sockets of databases.
_NEVER_READ = (Path("/proc"), Path("/dev"), Path("/run"))


def python() -> str:
    """The server's interpreter, without its virtual environment."""
    return os.path.realpath(getattr(sys, "_base_executable", sys.executable))


def check_readable(given: str, private: Sequence[Path]) -> None:
    """Raises `Invalid` unless the path is there, and apart from all that no package may see."""
    if not given.startswith("/") or not os.path.exists(given):  # noqa: PTH110 - it raises for no path.
        raise Invalid(f"The party's server finds no {given}.", "Give --read an absolute path on its machine.")
    path = Path(given).resolve()
    for closed in (*(each.resolve() for each in private), *_NEVER_READ):
        if path.is_relative_to(closed) or closed.is_relative_to(path):
            raise Invalid(
                f"--read {given} would open {closed}, which no package may see.",
                "Name a folder apart from the party's home and data.",
            )


def command(
    readable: Mapping[Path, Path], writable: Mapping[Path, Path], private: Sequence[Path]
) -> list[str]:
    """The words that go before a program's own. The mappings are from a path inside to a path outside.

    `private` paths are covered up if they lie in a folder of the system's, as a home under /usr/local would.
    """
    words = [shutil.which("bwrap") or "bwrap", *_APART, "--proc", "/proc", "--dev", "/dev"]
    for inside, outside in writable.items():
        words += ["--bind", str(outside), str(inside)]
    system = dict.fromkeys([*_SYSTEM, sys.base_prefix, os.path.realpath(sys.base_prefix), *_SYSTEM_FILES])
    for folder in system:
        words += ["--ro-bind-try", folder, folder]
        real = Path(folder).resolve()
        for path in private:
            if (
                real in path.parents
                and path.exists()
                and not any(real in p.parents and p in path.parents for p in private)
            ):
                shown = str(folder / path.relative_to(real))
                words += ["--tmpfs", shown] if path.is_dir() else ["--ro-bind", "/dev/null", shown]
    for inside, outside in readable.items():
        words += ["--ro-bind", str(outside), str(inside)]
    # Files there would be held in memory, which the step's limit does not see.
    return [*words, "--remount-ro", "/dev", "--remount-ro", "/"]


def problem() -> str | None:
    """Why this machine cannot sandbox, if it cannot."""
    if not shutil.which("bwrap"):
        return "bubblewrap is not installed"
    tried = subprocess.run(
        [*command({}, {}, ()), python(), "-ISc", ""], capture_output=True, text=True, env={}, check=False
    )
    return f"bubblewrap fails ({tried.stderr.strip()[-300:]})" if tried.returncode else None
