"""Runs the `fedsched` command in a fork of a process that has imported it already.

Imports are two thirds of what starting a party costs, and most of what a command costs. Tests of starting
itself use `Party.launch`, and the manual's examples a shell, so both still begin with a new interpreter.
"""

import multiprocessing
import os
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from multiprocessing import connection
from pathlib import Path

from fedsched.cli import main

_context = multiprocessing.get_context("forkserver")
# A child first runs the imports of its parent's main script, which is pytest.
_context.set_forkserver_preload(["pytest", __name__, "fedsched.server", "rich.console", "rich.table"])
# A child's exit status can be read only once, and starting one reads those of all others.
_lock = threading.Lock()
_NETWORK = Path("/proc/thread-self/ns/net")
_first_network = _NETWORK.readlink()


def can_fork():
    """A fork stays in its parent's network namespace, whichever this thread has entered."""
    return _NETWORK.readlink() == _first_network


def _run(arguments, variables, folder, stdout, stderr):
    os.environ.clear()
    os.environ.update(variables)
    os.chdir(folder)
    for descriptor, path in ((1, stdout), (2, stderr)):
        with Path(path).open("ab") as file:
            os.dup2(file.fileno(), descriptor)
    sys.dont_write_bytecode = False
    sys.argv = ["fedsched", *arguments]
    main()


class Forked:
    """One run of the command, with the methods of `subprocess.Popen` that tests use."""

    def __init__(self, arguments, env, stdout, stderr):
        """Its output is appended to the files `stdout` and `stderr`."""
        self.args = arguments
        self._process = _context.Process(target=_run, args=(arguments, env, Path.cwd(), stdout, stderr))
        with _lock:
            self._process.start()
        self.pid = self._process.pid

    def poll(self):
        with _lock:
            return self._process.exitcode

    returncode = property(poll)

    def wait(self, timeout=None):
        if self.poll() is None and not connection.wait([self._process.sentinel], timeout):
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.poll()

    def send_signal(self, number):
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def kill(self):
        self.send_signal(signal.SIGKILL)
