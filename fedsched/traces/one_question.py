"""Runs a single query on each trace while the others still load, for the command line."""

from collections.abc import Callable
from typing import Any

from fedsched.traces.batch import BatchTraces
from fedsched.traces.loaded import LoadedTrace


class OneQuestion(BatchTraces):
    """Queries each trace as soon as it has loaded, while the server assembles the next ones."""

    def __init__(self, ask: Callable[[LoadedTrace], Any], traces: Any, **options: Any) -> None:
        self._ask = ask
        self._early: dict[LoadedTrace, Any] = {}
        self._failed = False
        super().__init__(traces, **options)

    def answers(self) -> list[Any]:
        """As `execute` gives them, failures included."""
        return self.execute(self._answer)

    def _on_loaded(self, trace: LoadedTrace) -> None:
        # A question that fails may take a minute to, and `answers` decides whether to go on.
        if not self._failed and not self._closed:
            try:
                self._early[trace] = self._ask(trace)
            except Exception as error:
                self._early[trace], self._failed = error, True

    def _answer(self, trace: LoadedTrace) -> Any:
        answer = self._early.pop(trace) if trace in self._early else self._ask(trace)
        if isinstance(answer, Exception):
            raise answer
        return answer
