"""Components that let a test steer a job, installed at a party like any user's file."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

from fedsched import StepError, component

CHILD = (
    "import signal, time; signal.signal(signal.SIGTERM, signal.SIG_IGN); print(flush=True); time.sleep(300)"
)


def _wait_for(file):
    while not Path(file).exists():
        time.sleep(0.01)


def _note(folder, ctx):
    """One line for each start, so that a test can count them and find the process."""
    if folder:
        with (Path(folder) / "starts").open("a") as starts:
            starts.write(f"{ctx.job_id} {ctx.step} {ctx.role} {ctx.party_id} {ctx.version} {os.getpid()}\n")


@component("probe", inputs=["data"], outputs=["data"], talks=[], reveals={})
def probe(ctx, gate: str = "", notes: str = "", fail_versions: int = 0, max_iter: int = 3, nap: float = 0):
    _note(notes, ctx)
    print(f"attempt {ctx.version} with max_iter {max_iter}")
    ctx.metric("max_iter", max_iter)
    if gate:
        _wait_for(gate)
    time.sleep(nap)
    if ctx.version < fail_versions:
        raise ValueError("a private detail")
    if (table := ctx.input("data")) is not None:
        ctx.output("data", table)


@component("listener")
def listener(ctx, host_does: str = "send", gate: str = "", notes: str = ""):
    _note(notes, ctx)
    if ctx.role != "host":
        ctx.metric("heard", sum(ctx.recv("word", source="host").values()))
        return
    if gate:
        _wait_for(gate)
    if host_does == "raise":
        raise StepError("the host gives up")
    if host_does == "send":
        for role in ctx.parties.keys() - {"host"}:
            ctx.send("word", 7, to=role)


@component("stubborn", talks=[])
def stubborn(ctx, notes: str, fail_when: str = ""):
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    child = subprocess.Popen(
        [sys.executable, "-S", "-c", CHILD], stdout=subprocess.PIPE, start_new_session=True
    )
    child.stdout.readline()
    (Path(notes) / f"child.{ctx.party_id}.{child.pid}").touch()
    _note(notes, ctx)
    _wait_for(fail_when or "/nowhere/never")
    raise StepError("told to fail")


@component("rounds")
def rounds(ctx, notes: str, total: int = 100, pause_at: int = -1, gate: str = ""):
    """Each round depends on the last and on every partner, as training does."""
    done, value = ctx.resume() or (0, 1)
    for number in range(done + 1, total + 1):
        with (Path(notes) / f"rounds.{ctx.party_id}").open("a") as ran:
            ran.write(f"{number}\n")
        if number == pause_at:
            _wait_for(gate)
        for role in ctx.parties:
            ctx.send("share", value * number + len(ctx.role), to=role)
        value = (
            sum(share for role in ctx.parties for share in ctx.recv("share", source=role).values())
            % 1_000_003
        )
        ctx.checkpoint(number, value)
    ctx.metric("result", value)
