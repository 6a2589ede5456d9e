"""The client's methods for schedules."""

from collections.abc import Mapping, Sequence
from datetime import date
from typing import Any

from fedsched.client.areas.base import Area, listed, table_choices
from fedsched.client.connection import route
from fedsched.client.job import Job, Record


class Schedules(Area):
    """Has jobs start by themselves, by the clock or on an upload."""

    def add_schedule(
        self,
        name: str,
        *,
        cron: str | None = None,
        timezone: str = "UTC",
        on_upload: str | None = None,
        pipeline: str | None = None,
        model: str | None = None,
        tables: Sequence[str] | Mapping[str, str] = (),
        step: str | None = None,
        params: Mapping[str, Any] | None = None,
        assignments: Sequence[str] = (),
        allow: Sequence[str] = (),
        min_rows: int | None = None,
    ) -> Record:
        """Takes `cron` or `on_upload`, and `pipeline` or `model`. Values may hold `{time:FORMAT}` and `{table}`."""
        when = {"name": name, "cron": cron, "timezone": timezone, "on_upload": on_upload}
        what = {"pipeline": pipeline, "model": model, "tables": table_choices(tables), "step": step}
        values = {"params": dict(params or {}), "assignments": listed(assignments)}
        terms = {"allow": listed(allow), "min_rows": min_rows}
        return dict(self._post("/schedules", {**when, **what, **values, **terms}))

    def schedules(self) -> list[Record]:
        return list(self._get("schedules"))

    def schedule(self, name: str) -> Record:
        """The schedule with its last `firings`, newest first."""
        return dict(self._get("schedules", name))

    def pause_schedule(self, name: str) -> Record:
        return dict(self._post(route("schedules", name, "pause")))

    def resume_schedule(self, name: str) -> Record:
        return dict(self._post(route("schedules", name, "resume")))

    def remove_schedule(self, name: str) -> Record:
        return dict(self._delete("schedules", name))

    def run_schedule(self, name: str, *, at: date | str | None = None, table: str | None = None) -> Job:
        """Fires once more, for that time and table. Raises `Conflict` while the schedule's last job is live."""
        body = {"at": at.isoformat() if isinstance(at, date) else at, "table": table}
        return Job(self._connection, self._post(route("schedules", name, "run"), body))
