"""A job for people to look at: as a table in a notebook, and as a line of progress."""

from collections.abc import Mapping
from html import escape
from typing import Any

_COLOURS = {
    "running": "#0969da",
    "success": "#1a7f37",
    "failed": "#cf222e",
    "timeout": "#cf222e",
    "canceled": "#9a6700",
}


def _status(record: Mapping[str, Any]) -> str:
    return f'<span style="color:{_COLOURS.get(record["status"], "gray")}">{escape(record["status"])}</span>'


def warnings_of(job: Mapping[str, Any]) -> list[str]:
    tasks = job.get("tasks", ())
    said = (f"Step {task['step']}: {text}" for task in tasks for text in task.get("warnings", ()))
    return list(dict.fromkeys(said))


def as_html(job: Mapping[str, Any]) -> str:
    tasks = {(task["step"], task["role"], task["party_id"]): task for task in job.get("tasks", ())}
    seats = list(dict.fromkeys(key[1:] for key in tasks))
    rows = ["<tr><th></th>" + "".join(f"<th>{escape(' '.join(seat))}</th>" for seat in seats) + "</tr>"]
    for step in job.get("steps", ()):
        cells = (_status(task) if (task := tasks.get((step, *seat))) else "" for seat in seats)
        rows.append(f"<tr><th>{escape(step)}</th>" + "".join(f"<td>{cell}</td>" for cell in cells) + "</tr>")
    title = f"<b>{escape(job['name'])}</b> <code>{escape(job['job_id'])}</code> {_status(job)}, {job['progress']:d}%"
    remarks = "".join(f"<p>{escape(job[key])}</p>" for key in ("reason", "remedy") if job.get(key))
    remarks += "".join(f"<p>Warning: {escape(warning)}</p>" for warning in warnings_of(job))
    # The class keeps a notebook from reading text between two dollar signs as mathematics.
    return f'<div class="tex2jax_ignore mathjax_ignore"><p>{title}</p>{remarks}<table>{"".join(rows) * bool(tasks)}</table></div>'


def as_line(job: Mapping[str, Any]) -> str:
    running = dict.fromkeys(task["step"] for task in job.get("tasks", ()) if task["status"] == "running")
    line = f"{job['name']} {job['job_id']}: {job['status']}, {job['progress']}%. {job.get('reason') or ', '.join(running)}"
    return "".join(character if character.isprintable() else " " for character in line).strip()
