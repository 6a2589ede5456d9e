"""A server's log on standard error: JSON lines for programs, or text for a terminal."""

import json
import logging
import sys
import threading

from fedsched.core.units import rfc3339
from fedsched.settings import Settings


class _JsonLines(logging.Formatter):
    """Formats a record as one line of JSON."""

    def __init__(self, party_id: str) -> None:
        super().__init__()
        self._party_id = party_id

    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": rfc3339(int(record.created * 1000)),
            "level": record.levelname.lower(),
            "party": self._party_id,
            "logger": record.name,
            "message": record.getMessage().strip(),
        }
        if job_id := getattr(record, "job_id", None):
            line["job_id"] = job_id
        if record.exc_info:
            line["exception"] = self.formatException(record.exc_info)
        return json.dumps(line)


class _Text(logging.Formatter):
    """Formats a record as one line for a terminal."""

    def formatMessage(self, record: logging.LogRecord) -> str:
        job = f"[{job_id}] " if (job_id := getattr(record, "job_id", None)) else ""
        line = f"{rfc3339(int(record.created * 1000))} {record.levelname} {job}{record.message.strip()}"
        # Messages quote partners, who must not be able to forge a line or steer the terminal.
        return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in line)


def configure(settings: Settings) -> None:
    """For the whole process, so only `serve` calls it."""
    as_text = settings.log_format == "text" or (settings.log_format == "auto" and sys.stderr.isatty())
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_Text() if as_text else _JsonLines(settings.party_id))
    level = logging.getLevelNamesMapping()[settings.log_level.upper()]
    # Below warnings, libraries log every query with its values.
    logging.basicConfig(level=max(level, logging.WARNING), handlers=[handler], force=True)
    logging.getLogger("fedsched").setLevel(level)
    logging.captureWarnings(True)
    threading.excepthook = _log_thread_failure


def _log_thread_failure(failure: threading.ExceptHookArgs) -> None:
    logging.getLogger(__name__).error("A thread of the server failed.", exc_info=failure.exc_value)
