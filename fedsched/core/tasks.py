"""Naming one task."""

from typing import NamedTuple


class Seat(NamedTuple):
    """One role at one party."""

    role: str
    party_id: str


class TaskKey(NamedTuple):
    job_id: str
    step: str
    version: int
    role: str
    party_id: str

    @property
    def seat(self) -> Seat:
        return Seat(self.role, self.party_id)
