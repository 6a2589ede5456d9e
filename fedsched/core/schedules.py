"""Works out when a cron expression fires, and fills a firing's time and table into a schedule's values."""

import re
from bisect import bisect_left
from dataclasses import dataclass
from datetime import datetime, tzinfo
from types import MappingProxyType
from typing import Any

from cronsim import CronSim, CronSimError

from fedsched.core.errors import Invalid

_ALIASES = MappingProxyType(
    {
        "@hourly": "0 * * * *",
        "@daily": "0 0 * * *",
        "@weekly": "0 0 * * 0",
        "@monthly": "0 0 1 * *",
        "@yearly": "0 0 1 1 *",
    }
)
_FIELDS_HINT = (
    "Write minute, hour, day, month and weekday, as in '30 2 1 * *' for 02:30 on each month's first day."
)
# Neither a shell's `${name}` nor JSON matches.
_PLACEHOLDER = re.compile(r"(?<!\$)\{([A-Za-z]+)(?::([^{}]*))?\}")


@dataclass(frozen=True)
class Cron:
    """The moments that a cron expression means in a time zone, as epoch milliseconds."""

    expression: str
    zone: tzinfo

    def first_after(self, at_ms: int) -> int:
        """As `after`, for a user's new expression. Raises `Invalid` unless it is sound and will fire."""
        fields, shown = self.expression.split(), repr(self.expression)
        # With seconds, cronsim would run a time of day twice or never on the nights when the clocks change.
        if len(fields) == 6 and not (fields[1].startswith("*") or fields[2].startswith("*")):
            raise Invalid(f"{shown} has six fields, and a time of day takes five.", _FIELDS_HINT)
        try:
            first_ms = self.after(at_ms)
        except (CronSimError, ValueError) as error:
            raise Invalid(f"{shown} is not a cron expression: {str(error).lower()}.", _FIELDS_HINT) from None
        if first_ms is None:
            raise Invalid(f"{shown} would never fire.", _FIELDS_HINT)
        return first_ms

    def after(self, at_ms: int) -> int | None:
        """The first moment later than this one."""
        start = datetime.fromtimestamp(at_ms // 1000, self.zone)
        moments = CronSim(_ALIASES.get(self.expression, self.expression), start)
        # From within an hour that repeats, cronsim first gives times of day that passed the first time round.
        return next((ms for moment in moments if (ms := int(moment.timestamp()) * 1000) > at_ms), None)

    def newest(self, due_ms: int, now_ms: int) -> int:
        """The last moment up to now, given one that has come. Bisection makes a long downtime cheap."""

        def is_last(at_ms: int) -> bool:
            return (following_ms := self.after(at_ms)) is None or following_ms > now_ms

        if is_last(due_ms):
            return due_ms
        seconds = range(due_ms, now_ms + 1, 1000)
        return seconds[bisect_left(seconds, True, key=is_last)]


def fill(value: Any, time: datetime, table: str | None) -> Any:
    """Replaces `{time}`, `{time:FORMAT}` and `{table}` in every text within a JSON value."""

    def replacement(match: re.Match[str]) -> str:
        name, form = match.groups()
        if name == "time" and form is None:
            return time.isoformat(timespec="seconds")
        if name == "time" and "%" in form and form.isprintable():
            return time.strftime(form)
        if match[0] != "{table}":
            raise Invalid(
                f"A schedule cannot fill in {match[0][:100]!r}.",
                "It knows {time}, {time:FORMAT} as in {time:%Y-%m}, and {table}.",
            )
        if table is None:
            raise Invalid("Only a schedule that fires on an upload has a {table}.", "Give --on-upload.")
        return table

    if isinstance(value, dict):
        return {key: fill(each, time, table) for key, each in value.items()}
    if isinstance(value, list):
        return [fill(each, time, table) for each in value]
    return _PLACEHOLDER.sub(replacement, value) if isinstance(value, str) else value
