"""What a process of a task's pool does: one call after another. `pool.local` is its other end."""

import os
import socket
import sys
import time
import traceback
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from fedsched.core.errors import StepError
from fedsched.worker.local import processes
from fedsched.worker.pool import objects
from fedsched.worker.pool.objects import Stored


def main(descriptor: int, task_pid: int) -> None:
    processes.die_with(task_pid)
    connection = socket.socket(fileno=descriptor)
    # The task learns of this process's death when the socket closes, so no child may keep it open.
    connection.set_inheritable(False)
    os.register_at_fork(after_in_child=connection.close)
    for stream in (sys.stdout, sys.stderr):
        with suppress(AttributeError):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace", line_buffering=True)  # type: ignore[union-attr]
    with suppress(EOFError, ConnectionError):
        while True:
            _serve(connection)


def _serve(connection: socket.socket) -> None:
    (places, num_returns), (call, *given) = objects.receive(connection)
    start_ns, clock_ns = time.time_ns(), time.monotonic_ns()
    try:
        failed, results = False, [Stored.of(value) for value in _call(call, places, given, num_returns)]
    except Exception as error:
        failed, results = True, [_portable(error)]
    processes.flush_output()
    objects.send(connection, (failed, start_ns, time.monotonic_ns() - clock_ns), results)


def _call(
    call: Stored, places: Sequence[int | str], given: Sequence[Stored], num_returns: int
) -> Sequence[Any]:
    function, args, kwargs = call.load()
    for place, stored in zip(places, given, strict=True):
        (args if isinstance(place, int) else kwargs)[place] = stored.load()
    result = function(*args, **kwargs)
    if num_returns == 1:
        return [result]
    if not isinstance(result, tuple | list) or len(result) != num_returns:
        raise StepError(f"A call with num_returns={num_returns} must return a tuple of {num_returns} values.")
    return result


def _portable(error: Exception) -> Stored:
    """The traceback is a note, not part of the text, since partners may read a StepError's text."""
    note = "In the remote call:\n" + "".join(traceback.format_exception(error)).rstrip()
    with suppress(Exception):
        copy = Stored.of(error).load()  # An exception with arguments of its own may not survive this.
        if type(copy) is type(error) and str(copy) == str(error):
            copy.add_note(note)
            return Stored.of(copy)
    plain = (
        StepError(str(error))
        if isinstance(error, StepError)
        else RuntimeError(f"{type(error).__name__}: {error}")
    )
    plain.add_note(note)
    return Stored.of(plain)
