"""A job's progress on standard error: a live grid on a terminal, and plain lines elsewhere."""

import os
import sys
from datetime import datetime
from typing import TYPE_CHECKING, Any

from fedsched.cli.display.output import Record, say
from fedsched.cli.display.text import printable
from fedsched.core.errors import Unavailable

if TYPE_CHECKING:
    from rich.console import RenderableType

    from fedsched.client import Job

_COLOURS = {"running": "cyan", "success": "green", "failed": "red", "timeout": "red", "canceled": "yellow"}
_LINES_AROUND_GRID = 6


def follow(job: "Job", timeout_seconds: float | None, *, keep: bool = False) -> None:
    """Returns once the job has ended. The grid then makes way for the result, unless `keep`."""
    if sys.stderr.isatty() and os.environ.get("TERM") not in ("dumb", "unknown"):
        _follow_in_grid(job, timeout_seconds, keep)
    else:
        _follow_in_lines(job, timeout_seconds)


def took(record: Record) -> str | None:
    """How long a job or a task ran. Both of its times come from one party's clock."""
    if not (record.get("started_at") and record.get("ended_at")):
        return None
    span = datetime.fromisoformat(record["ended_at"]) - datetime.fromisoformat(record["started_at"])
    minutes, seconds = divmod(max(0, span.total_seconds()), 60)
    if minutes >= 60:
        return f"{minutes // 60:.0f}h{minutes % 60:02.0f}m"
    return f"{minutes:.0f}m{int(seconds):02}s" if minutes else f"{seconds:.1f}s"


def _state(record: Record) -> str:
    attempt = f"(attempt {record['version']})" if record.get("version") else None
    return " ".join(filter(None, (record["status"], took(record), attempt)))


def _outage(error: Unavailable) -> str:
    return f"{error.message} Still trying."


def _follow_in_lines(job: "Job", timeout_seconds: float | None) -> None:
    said: dict[str, str] = {}

    def report(subject: str, record: Record) -> None:
        state = ": ".join(filter(None, (_state(record), record.get("reason"))))
        if said.get(subject) != state:
            said[subject] = state
            say(f"{subject}: {state}")

    for _ in job.watch(timeout_seconds, on_outage=lambda error: say(_outage(error))):
        record = job.to_dict()
        if not job.ended:
            report(f"job {job.job_id}", record)
        for task in record["tasks"]:
            if task["status"] != "waiting":
                report(f"{task['step']} at {task['role']} {task['party_id']}", task)
    report(f"job {job.job_id}", job.to_dict())


def _follow_in_grid(job: "Job", timeout_seconds: float | None, keep: bool) -> None:
    from rich.console import Console
    from rich.live import Live
    from rich.spinner import Spinner

    console, spinner = Console(stderr=True), Spinner("dots")

    def draw(warning: str = "") -> None:
        live.update(_grid(job.to_dict(), console.height - _LINES_AROUND_GRID, warning, spinner, job.ended))

    with Live(console=console, transient=not keep, refresh_per_second=8, redirect_stdout=False) as live:
        for _ in job.watch(timeout_seconds, on_outage=lambda error: draw(_outage(error))):
            draw()


def _grid(job: Record, most_rows: int, warning: str, spinner: Any, ended: bool) -> "RenderableType":
    from rich.console import Group
    from rich.table import Table
    from rich.text import Text

    def plain(text: str, style: str = "") -> Text:
        return Text(printable(text), style=style)  # A str would be read as markup.

    tasks = {(task["step"], task["role"], task["party_id"]): task for task in job["tasks"]}
    busy = {key[1:] for key in tasks}
    seats = [(role, party) for role, ids in job["parties"].items() for party in ids if (role, party) in busy]

    # A job taller than the screen scrolls along with its first unfinished step.
    steps, most_rows = job["steps"], max(most_rows, 3)
    unfinished = {key[0] for key, task in tasks.items() if task["status"] not in ("success", "pass")}
    front = next((row for row, step in enumerate(steps) if step in unfinished), len(steps))
    top = max(0, min(front - 2, len(steps) - most_rows))

    grid = Table(box=None, pad_edge=False, padding=(0, 2))
    for heading in ("step", *(" ".join(seat) for seat in seats)):
        grid.add_column(plain(heading), no_wrap=True)
    for step in steps[top : top + most_rows]:
        row = [tasks.get((step, *seat)) for seat in seats]
        cells = [plain(_state(task), _COLOURS.get(task["status"], "dim")) if task else None for task in row]
        grid.add_row(plain(step), *cells)

    title = plain(f"{job['name']} {job['job_id']}: {_state(job)}, {job['progress']}%", "bold")
    spinner.update(text=title)
    remark = warning or job.get("reason")
    return Group(title if ended else spinner, grid, *([plain(remark, "yellow")] if remark else []))
