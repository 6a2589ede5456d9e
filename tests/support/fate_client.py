"""The real fate-client, in an environment of its own, and one process of it that serves many calls."""

import fcntl
import json
import os
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

CACHE = Path(__file__).parents[2] / ".fate_client_cache"
REQUIREMENTS = ("fate-client==1.11.3", "urllib3<2")
_PACKAGES = ("flow_client", "flow_sdk", "pipeline")

# Runs the code of each line, and answers with what it printed or raised.
_LOOP = """
import contextlib, io, json, sys, traceback
with contextlib.redirect_stdout(sys.stderr):
    from flow_client.flow import flow_cli
scope = {"flow_cli": flow_cli, "json": json}
for line in sys.stdin:
    printed, error = io.StringIO(), None
    with contextlib.redirect_stdout(printed):
        try:
            exec(json.loads(line), scope)
        except BaseException:
            error = traceback.format_exc()
    print(json.dumps([printed.getvalue(), scope.pop("result", None), error]), flush=True)
"""


def environment():
    """Made once, and kept between runs."""
    CACHE.mkdir(exist_ok=True)
    folder, mark = CACHE / "venv", CACHE / "installed"
    with (CACHE / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (mark.exists() and (folder / "bin/python").exists()):
            shutil.rmtree(folder, ignore_errors=True)
            for command in _installation(folder):
                done = subprocess.run(command, capture_output=True, text=True, check=False, env=_variables())
                if done.returncode:
                    pytest.skip(f"fate-client cannot be installed: {done.stderr[-300:]}")
            mark.touch()
    return folder


def _installation(folder):
    python = shutil.which("python3.11", path=os.defpath) or shutil.which("python3.11")
    if uv := shutil.which("uv"):
        return [
            [uv, "venv", "-p", python or "3.11", folder],
            [uv, "pip", "install", "-p", folder, *REQUIREMENTS],
        ]
    if python is None:
        pytest.skip("fate-client needs Python 3.11, and neither that nor uv is here")
    # Giving it a pip of its own, and compiling what is never imported, would take most of the time.
    pip = [sys.executable, "-m", "pip", "--python", folder / "bin/python"]
    return [[python, "-m", "venv", "--without-pip", folder], [*pip, "install", "--no-compile", *REQUIREMENTS]]


def _variables(**more):
    return {key: value for key, value in os.environ.items() if not key.startswith("PYTHON")} | more


class FateClient:
    def __init__(self, folder):
        self.folder, venv = folder, environment()
        # `init` writes inside the installed packages, so each user of the environment has copies of them.
        for package in _PACKAGES:
            shutil.copytree(venv / "lib/python3.11/site-packages" / package, folder / "packages" / package)
        with (folder / "client.log").open("w") as log:
            self._process = subprocess.Popen(
                [venv / "bin/python", "-c", _LOOP],
                cwd=folder,
                env=_variables(PYTHONPATH=str(folder / "packages"), NO_PROXY="127.0.0.1"),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )

    def _run(self, code):
        print(json.dumps(textwrap.dedent(code)), file=self._process.stdin, flush=True)
        line = self._process.stdout.readline()
        assert line, (self.folder / "client.log").read_text()
        printed, result, error = json.loads(line)
        assert error is None, error
        return printed, result

    def python(self, code):
        """What the code leaves in `result`. Its other names stay for the next call."""
        return self._run(code)[1]

    def text(self, line, *more):
        """What `flow` prints for these arguments."""
        arguments = [*line.split(), *map(str, more)]
        return self._run(f"flow_cli.main({arguments!r}, 'flow', standalone_mode=False)")[0]

    def flow(self, line, *more, retcode=0):
        reply = json.loads(self.text(line, *more))
        assert reply["retcode"] == retcode, reply
        return reply

    def file(self, content):
        path = self.folder / f"file{len(list(self.folder.iterdir()))}.json"
        path.write_text(json.dumps(content))
        return path

    def at(self, party):
        """Points `flow` at a party. Returns the options of `init`."""
        with party.client as client:
            made = client.enable_flow()
        options = " ".join(f"--{key.replace('_', '-')} {value}" for key, value in made.items())
        self.flow(f"init {options}")
        return options

    def close(self):
        self._process.kill()
        self._process.communicate()
