"""Runs SQL over many jobs' traces, on the user's side. The names listed here are public."""

from fedsched.traces.batch import BatchTraces, Failure, Progress, Stats
from fedsched.traces.loaded import LoadedTrace
from fedsched.traces.sources import Source

__all__ = ["BatchTraces", "Failure", "LoadedTrace", "Progress", "Source", "Stats"]
