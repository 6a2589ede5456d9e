"""Defines the keys that identify a task."""

from typing import NamedTuple


class Seat(NamedTuple):
    """Identifies one role at one party."""

    role: str
    party_id: str


class TaskKey(NamedTuple):
    """Identifies one attempt at a step, by one role at one party."""

    job_id: str
    step: str
    version: int
    role: str
    party_id: str

    @property
    def seat(self) -> Seat:
        return Seat(self.role, self.party_id)
