"""The program that runs in a package's environment: it imports the package, and then serves one request."""

import importlib
import os
import signal
import site
import socket
import sys
import traceback
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

from fedsched.worker.catalog import discovery
from fedsched.worker.local import child, processes
from fedsched.worker.local.wire import CheckParameters, RunTask, Wire
from fedsched.worker.packages import project


def _load(code: Path, environment: Path) -> discovery.Found:
    site.addsitedir(str(environment))
    # Last on the path, so that a package's `random.py` does not replace the standard one.
    sys.path += [str(code), str(code / "src")]
    declared = project.read((code / project.FILE).read_bytes())
    found = discovery.Found()
    found.add(importlib.import_module(declared.adapter).load(code, declared))
    return found


def main(descriptor: int, code: Path, environment: Path) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    os.set_inheritable(descriptor, False)
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(encoding="utf-8", errors="backslashreplace", line_buffering=True)  # type: ignore[union-attr]
    pid, wire = os.getpid(), Wire(socket.socket(fileno=descriptor))
    failure = None
    try:
        found = _load(code, environment)
    except BaseException as error:
        traceback.print_exc()
        failure, found = error, discovery.Found(broken={"package": discovery.explain(error, code)})

    def loaded() -> discovery.Found:
        if failure:
            raise failure
        return found

    answer: Any
    match wire.read_request():
        case RunTask(_, inputs):
            inputs = replace(inputs, on_checkpoint=partial(wire.send_event, "checkpoint"))
            answer = child.run_task(loaded, inputs, wire)
        case CheckParameters(_, uses):
            components = loaded().components
            answer = [
                [asdict(f) for f in child.check(components[name], role, given)] for name, role, given in uses
            ]
        case _:
            answer = child.describe(found, "package")
    processes.flush_output()
    if os.getpid() == pid:  # A component's own fork may return here too.
        wire.send_event("done", answer)
    os._exit(0)


if __name__ == "__main__":
    main(int(sys.argv[1]), Path(sys.argv[2]), Path(sys.argv[3]))
