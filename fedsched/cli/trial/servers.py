"""Starting and ending the servers of homes on this machine."""

import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil
import requests

from fedsched.core.errors import Forbidden, Unavailable
from fedsched.home import DEFAULT_HOME, Home

_START_SECONDS = 90
_STOP_SECONDS = 30
_POLL_SECONDS = 0.03
_LOG_LINES_SHOWN = 15


def log_file(home: Home) -> Path:
    return home.root / "server.log"


def server_of(home: Home) -> psutil.Process | None:
    """The home's live server. A pid file alone proves nothing: pids are reused, and homes are copied."""
    try:
        process = psutil.Process(int(home.pid_file.read_text()))
        words = process.cmdline()
        if "serve" not in words or not any(Path(word).name == "fedsched" for word in words):
            return None
        variables = process.environ()
        named = variables.get("FEDSCHED_HOME") or DEFAULT_HOME
        for word, following in zip(words, [*words[1:], ""], strict=True):
            if word == "--home" or word.startswith("--home="):
                named = word.partition("=")[2] or following
        if named.startswith("~/") and "HOME" in variables:  # The server's `~` need not be ours.
            named = variables["HOME"] + named[1:]
        return process if home.root.samefile(process.cwd() / Path(named).expanduser()) else None
    except psutil.AccessDenied:
        raise Forbidden(
            f"The server of {home.root} belongs to another user.", "Run this command as that user."
        ) from None
    except (OSError, ValueError, psutil.NoSuchProcess):
        return None


def start(homes: Sequence[Home]) -> list[Home]:
    """Starts those that are down, and returns them once all are ready. A failure leaves none started."""
    started: dict[Home, subprocess.Popen[bytes]] = {}
    log_offsets: dict[Home, int] = {}
    try:
        for home in homes:
            if server_of(home) is None:
                with log_file(home).open("ab") as log:
                    log_offsets[home] = log.tell()
                    # -P keeps files in the current folder from shadowing the server's imports.
                    started[home] = subprocess.Popen(
                        [sys.executable, "-P", "-m", "fedsched", "serve", "--home", str(home.root)],
                        stdin=subprocess.DEVNULL,
                        stdout=log,
                        stderr=log,
                        start_new_session=True,
                    )
        deadline, pending = time.monotonic() + _START_SECONDS, list(homes)
        while pending := [home for home in pending if not _is_ready(home)]:
            for home, child in started.items():
                if child.poll() is not None:
                    raise _failure(home, "did not start", log_offsets[home])
            if time.monotonic() > deadline:
                late = pending[0]
                raise _failure(late, f"was not ready after {_START_SECONDS} s", log_offsets.get(late, 0))
            time.sleep(_POLL_SECONDS)
    except BaseException:
        _end([psutil.Process(child.pid) for child in started.values() if child.poll() is None])
        raise
    return list(started)


def stop(homes: Sequence[Home]) -> list[Home]:
    """Ends the servers that run, and returns their homes once they are gone."""
    running = {home: process for home in homes if (process := server_of(home))}
    _end(list(running.values()))
    for home in running:
        home.pid_file.unlink(missing_ok=True)
    return list(running)


def interruptible() -> AbstractContextManager[None]:
    """Makes SIGTERM and SIGHUP unwind like Ctrl-C, so that whatever was started is ended."""
    return _handling((signal.SIGTERM, signal.SIGHUP), signal.default_int_handler)


@contextmanager
def _handling(signals: Sequence[signal.Signals], handler: Any) -> Iterator[None]:
    # A signal that is ignored, as under nohup, stays so.
    before = {n: signal.signal(n, handler) for n in signals if signal.getsignal(n) != signal.SIG_IGN}
    try:
        yield
    finally:
        for number, previous in before.items():
            signal.signal(number, previous)


def _is_ready(home: Home) -> bool:
    # Another network's party of the same id could hold the port, so this home's process must run too.
    if server_of(home) is None:
        return False
    with requests.Session() as session:
        session.trust_env = False
        try:
            reply = session.get(f"{home.server_url()}/readyz", timeout=2, allow_redirects=False)
            party_id = str(home.written_settings().get("party_id"))
            return reply.status_code == 200 and bool(reply.json()["party_id"] == party_id)
        except (requests.RequestException, KeyError, TypeError):
            return False


def _failure(home: Home, what: str, log_offset: int) -> Unavailable:
    lines: list[str] = []
    with suppress(OSError), log_file(home).open("rb") as log:
        log.seek(log_offset)
        lines = log.read().decode(errors="replace").splitlines()[-_LOG_LINES_SHOWN:]
    said = "".join(f"\n  {line}" for line in lines)
    return Unavailable(
        f"The server of party {home.root.name} {what}{':' if said else '.'}{said}",
        "The servers that this command started have been stopped.",
    )


def _end(servers: Sequence[psutil.Process]) -> None:
    """TERM for each server, then KILL for whatever is left of it. A second Ctrl-C cannot cut this short."""
    with _handling((signal.SIGINT, signal.SIGTERM, signal.SIGHUP), signal.SIG_IGN):
        family = list(servers)
        for server in servers:
            with suppress(psutil.NoSuchProcess):
                family += server.children(recursive=True)
                server.terminate()
                server.resume()  # A suspended process would never see the signal.
        _await_end(servers)
        for process in family:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        _await_end(family)


def _await_end(processes: Sequence[psutil.Process]) -> None:
    deadline = time.monotonic() + _STOP_SECONDS
    while any(map(_is_alive, processes)) and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)


def _is_alive(process: psutil.Process) -> bool:
    try:
        # In a container with no init, nobody reaps an orphan.
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
